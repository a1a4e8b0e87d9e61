"""The application. It commits and answers; the sensors see what it stored."""

from importlib.metadata import version

from fastapi import FastAPI

from api import (
    anchors,
    competition,
    intake,
    operations,
    playground,
    rounds,
    runs,
    slots,
    submissions,
    weights,
)
from api.errors import add_error_handlers
from prism_resources.platform import Platform


def create_app(platform: Platform) -> FastAPI:
    # The interactive pages are left out because they load their scripts from a CDN.
    app = FastAPI(
        title="PRISM", version=version("prism-competition"), docs_url=None, redoc_url=None
    )
    app.state.platform = platform
    add_error_handlers(app)
    public = (intake, submissions, runs, slots, competition, rounds, weights, anchors)
    for routes in (*public, operations, playground):
        app.include_router(routes.router)
    return app
