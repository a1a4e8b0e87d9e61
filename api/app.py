"""Assembles the application. Routes only store work, which Dagster's sensors then pick up."""

from importlib.metadata import version

from fastapi import FastAPI
from prometheus_client import CollectorRegistry

from api.middleware.access_log import AccessLog
from api.middleware.errors import ERRORS, add_error_handlers
from api.middleware.limits import Limits
from api.pages import routes as pages
from api.routes import (
    admin,
    attribution,
    competition,
    intake,
    monitoring,
    replay,
    runs,
    submissions,
    weights,
)
from prism_resources.platform import Platform
from prism_services.reporting.leaderboard import KeptStandings

ROUTES = {
    "submissions": (intake, submissions, runs, attribution),
    "competition": (competition, weights),
    "replay": (replay,),
    "monitoring": (monitoring,),
    "admin": (admin,),
}


def create_app(platform: Platform) -> FastAPI:
    # FastAPI's documentation pages are left out because they load their scripts from a CDN.
    app = FastAPI(
        title="PRISM",
        version=version("prism-competition"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=ERRORS,
    )
    app.state.platform = platform
    app.state.standings = KeptStandings(platform.settings)
    app.state.registry = registry = CollectorRegistry()
    registry.register(monitoring.StoreGauges(platform))
    add_error_handlers(app)
    app.add_middleware(Limits, platform=platform)
    app.add_middleware(AccessLog, histogram=monitoring.request_times(registry))
    for tag, modules in ROUTES.items():
        for module in modules:
            app.include_router(module.router, tags=[tag])
    app.include_router(pages.router)  # last, as it answers browsers at any other path
    return app
