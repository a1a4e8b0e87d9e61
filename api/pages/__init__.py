"""The public pages: plain HTML, with no script and nothing from another origin."""

from api.pages.routes import router

__all__ = ["router"]
