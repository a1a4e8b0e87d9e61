"""Renders a template, with the number formats and the headers that all pages share."""

import hashlib
import re
from datetime import UTC, datetime
from pathlib import Path

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from api.pages.rules import api_option, site_url
from prism_core.hotkeys import to_ss58
from prism_core.intake.limits import KIB, MAX_LABEL_CHARS, MIB
from prism_core.outcome import value_of
from prism_core.wording import describe_wait
from prism_services.reporting.results import TASKS

HERE = Path(__file__).parent
CSS = (HERE / "pages.css").read_bytes()
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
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


def _duration(seconds: float) -> str:
    units = (("hour", 3600), ("minute", 60))
    unit, size = next((each for each in units if seconds >= 2 * each[1]), ("second", 1))
    amount = f"{seconds / size:,.1f}".removesuffix(".0")
    return f"{amount} {unit}{'' if amount == '1' else 's'}"


def _size(n_bytes: int) -> str:
    return f"{n_bytes / MIB:g} MiB" if n_bytes >= MIB else f"{n_bytes / KIB:g} KiB"


def _power(value: float) -> Markup:
    digits, exponent = f"{value:.2e}".split("e")
    return Markup("{:g}&nbsp;&times;&nbsp;10<sup>{}</sup>").format(float(digits), int(exponent))


def _prose(message: str) -> Markup:
    """Escapes a message that was worded for a terminal, and sets its `quoted` parts as code."""
    parts = enumerate(re.split("`+([^`\n]+)`+", message))
    return Markup().join(Markup("<code>{}</code>").format(s) if n % 2 else s for n, s in parts)


_templates = Environment(
    loader=FileSystemLoader(HERE / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["css_version"] = hashlib.sha256(CSS).hexdigest()[:12]
_templates.globals.update(TASKS=TASKS, MAX_SEARCH_CHARS=MAX_LABEL_CHARS)
_templates.filters.update(
    when=_when,
    figure=_figure,
    share=_share,
    value=value_of,
    duration=_duration,
    size=_size,
    power=_power,
    prose=_prose,
    describe_wait=describe_wait,
    whole="{:,.0f}".format,
    ss58=to_ss58,
)


def render(request: Request, name: str, /, status: int = 200, **values: object) -> HTMLResponse:
    settings = request.app.state.platform.settings
    html = _templates.get_template(f"{name}.html").render(
        root=_way_to_root(request),
        profile=settings.profile,
        paid_mode=settings.scoring_mode,
        margin=f"{100 * settings.loss_margin:g}%" if settings.loss_margin < 1 else None,
        knows_its_url=site_url(request, settings) is not None,
        api=api_option(request, settings),
        **values,
    )
    return HTMLResponse(html.encode(errors="replace"), status, HEADERS)


def _way_to_root(request: Request) -> str:
    """Returns a relative link to the root, which works under any prefix that a gateway strips."""
    path: bytes = request.scope["raw_path"].removeprefix(request.scope["root_path"].encode())
    return "../" * (path.count(b"/") - 1) or "./"
