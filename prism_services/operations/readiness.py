"""Lists all that a deployment still lacks before it is fit for `live`."""

import re
import stat
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from pydantic import SecretStr

from prism_core.errors import PrismError
from prism_resources.deployment import lacking_for_live
from prism_resources.home import Home
from prism_resources.pin.public_patches import read_public_patches
from prism_resources.platform import Platform
from prism_resources.settings import Settings, variable_name
from prism_services.foundations.packs import current_pack
from prism_services.foundations.rounds import known_metagraph
from prism_services.foundations.terms import require_same_terms
from prism_services.operations.health import vitals_of

HAS_PASSWORD = re.compile(r"://[^/@]*:.+@|password\s*=")
READ_LATE = ("ssh_key", "admin_tokens", "topmodel_github_token", "topmodel_hf_token")


def blockers(settings: Settings) -> Iterator[str]:
    """Yields what would stop the deployment from starting, or from starting a run."""
    lacking = lacking_for_live(settings)
    yield from (f"Set {name}." for name in lacking)
    platform = Platform(settings, partial=True)
    is_drawn_by_round = settings.tier == "private"

    def pack() -> None:
        if is_drawn_by_round:
            known_metagraph(platform, platform.chain)  # opens the first round
        current_pack(platform)

    def open_every_seal() -> None:
        if settings.payer_vault_key_file:
            for submission_id in platform.vault.ids():
                platform.vault.get(submission_id)

    # Each with the setting that it cannot do without.
    checks: list[tuple[str, Callable[[], object]]] = [
        ("automodel_pin_dir", lambda: platform.pin.verify()),
        ("dataset_path", lambda: platform.corpus),
        ("challenge_sk_file", lambda: platform.signing_key),
        ("chain_endpoint", lambda: platform.chain),
        ("gateway_endpoint", lambda: platform.gateway),
        ("gateway_register_url", lambda: platform.registry),
        ("openrouter_api_key_file", platform.check_reviewer_key),
        ("lium_api_key_file", lambda: platform.compute.operator_payer),
        ("payer_vault_key_file", open_every_seal),
        ("chain_endpoint" if is_drawn_by_round else "home", pack),
        ("home", lambda: read_public_patches(platform.home, platform.recipe)),
        ("home", partial(require_same_terms, platform, records=False)),
    ]
    read_late = {f"{name}_file": getattr(settings, f"{name}_file") for name in READ_LATE}
    checks += [(name, path.read_bytes) for name, path in read_late.items() if path]
    found = []
    for needs, check in checks:
        try:
            if variable_name(needs) not in lacking:
                check()
        except PrismError as error:
            found.append(str(error))
        except OSError as error:
            found.append(f"{variable_name(needs)}: {error}")
    yield from dict.fromkeys(found)  # a database that is down fails several alike


def risks(settings: Settings) -> Iterator[str]:
    """Yields what the deployment would start without, but should not."""
    has_gateway = settings.gateway_endpoint not in (None, "dry-run")
    database = settings.database_url.get_secret_value() if settings.database_url else "sqlite"
    advice = {
        "PRISM_INTAKE_AUTH is unsigned, so anyone can spend any slot.": (
            settings.intake_auth == "unsigned"
        ),
        "PRISM_GATEWAY_REGISTER_URL is unset, so register by hand after each gateway redeploy.": (
            has_gateway and settings.gateway_register_url is None
        ),
        "PRISM_TRUSTED_PROXIES trusts every address, so anyone can dodge the rate limits.": any(
            network.prefixlen == 0 for network in settings.trusted_proxies
        ),
        "BASE_DATABASE_URL names no PostgreSQL, so the store is SQLite, for one machine only.": (
            database.startswith("sqlite")
        ),
        "PRISM_ADMIN_TOKENS_FILE is unset, so the admin routes answer 503.": (
            settings.admin_tokens_file is None
        ),
    }
    yield from (text for text, applies in advice.items() if applies)
    if (home := Home(settings)).root.exists():
        yield from vitals_of(home).complaints()
    for name, value in settings:
        if isinstance(value, SecretStr) and getattr(settings, f"{name}_file") is None:
            if HAS_PASSWORD.search(value.get_secret_value()):
                variable = variable_name(name)
                yield f"{variable} puts a password in the environment; use {variable}_FILE."
        elif (name.endswith("_file") or name == "home") and value and _others_can_read(value):
            yield f"{variable_name(name)} can be read by every user; run chmod o-rwx on {value}."


def _others_can_read(path: Path) -> bool:
    """A group may read, since that is how Kubernetes hands a secret to a user who is not root."""
    try:
        is_reachable = all(folder.stat().st_mode & stat.S_IXOTH for folder in path.parents)
        return is_reachable and bool(path.stat().st_mode & stat.S_IROTH)
    except OSError:
        return False  # a blocker says so
