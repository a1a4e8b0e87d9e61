"""Renders a template, with the number formats and the headers that all pages share."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from prism_core.hotkeys import to_ss58
from prism_core.outcome import describe

HERE = Path(__file__).parent
CSS = (HERE / "pages.css").read_bytes()
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def _when(at_ms: int) -> str:
    return f"{datetime.fromtimestamp(at_ms / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _share(fraction: float) -> str:
    return "<0.1%" if 0 < fraction < 0.001 else f"{fraction:.1%}".replace(".0%", "%")


_templates = Environment(
    loader=FileSystemLoader(HERE / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["css_version"] = hashlib.sha256(CSS).hexdigest()[:12]
_templates.filters.update(
    when=_when,
    figure=_figure,
    share=_share,
    outcome=describe,
    whole="{:,.0f}".format,
    ss58=to_ss58,
)


def render(request: Request, name: str, /, status: int = 200, **values: object) -> HTMLResponse:
    settings = request.app.state.platform.settings
    html = _templates.get_template(f"{name}.html").render(
        root=_way_to_root(request),
        profile=settings.profile,
        paid_mode=settings.scoring_mode,
        **values,
    )
    return HTMLResponse(html.encode(errors="replace"), status, HEADERS)


def _way_to_root(request: Request) -> str:
    """Returns a relative link to the root, which works under any prefix that a gateway strips."""
    path: bytes = request.scope["raw_path"].removeprefix(request.scope["root_path"].encode())
    return "../" * (path.count(b"/") - 1) or "./"
