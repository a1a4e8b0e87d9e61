"""Gathers what the rules page says, from the settings in force."""

import shlex

from fastapi import Request

from eval_packs import G2_TASKS
from prism_core import lifecycle
from prism_core.intake import limits
from prism_core.submission import Json
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_resources.store.browsing import Browsing
from prism_services.intake.payers import cost
from prism_services.intake.precheck import DAILY_LIMIT
from prism_services.reporting.results import TASKS


def site_url(request: Request, settings: Settings) -> str | None:
    """Returns the URL at which miners reach this deployment, or None if it is not known.

    Behind a gateway, `Host` and PRISM_PUBLIC_URL both name an internal address. So the request is
    believed only by a dev run with no gateway, and only if it names the reader's own machine.
    """
    if settings.site_url is not None:
        return settings.site_url.rstrip("/")
    has_gateway = settings.public_url or settings.gateway_endpoint not in (None, "dry-run")
    host, _, port = request.headers.get("host", "").rpartition(":")
    is_local = host in ("127.0.0.1", "localhost", "[::1]") and port.isascii() and port.isdigit()
    if settings.profile == "dev" and is_local and not has_gateway:
        return f"http://{host}:{port}"
    return None


def api_option(request: Request, settings: Settings) -> str:
    """Returns the `--api` option for a command that a page shows."""
    url = site_url(request, settings)
    return f"--api {shlex.quote(url)}" if url else '--api "$PRISM_API_URL"'


def rules_view(platform: Platform) -> Json:
    settings = platform.settings
    with platform.store.read() as tx:
        sealed = tx.epochs.newest_delivered()
        has_record = sealed is not None and Browsing(tx.connection).has_record(sealed)
    asked = settings.eval_g2_tasks or G2_TASKS
    return {
        "settings": settings,
        "recipe": platform.recipe,
        "cost": cost(platform),
        "tasks": [title for name, (title, _) in TASKS.items() if name in asked],
        "limits": limits,
        "lifecycle": lifecycle,
        "prechecks": DAILY_LIMIT,
        "sealed_epoch": sealed.number if sealed and has_record else None,
    }
