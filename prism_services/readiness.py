"""All that a deployment still lacks before it is fit for `live`. It calls no outside service."""

from collections.abc import Callable, Iterator

from prism_core.errors import PrismError
from prism_resources.platform import Platform, lacking_for_live
from prism_resources.settings import Settings
from prism_services.packs import current_pack
from prism_services.rules import check_rules


def blockers(settings: Settings) -> Iterator[str]:
    """What would stop it from starting, or from starting a run."""
    if lacking := lacking_for_live(settings):
        yield from (f"Set {name}." for name in lacking)
        return
    platform = Platform(settings)

    def rules() -> None:
        with platform.store.read() as tx:
            check_rules(platform, tx)

    checks: list[Callable[[], object]] = [
        lambda: platform.pin.verify(),
        lambda: platform.corpus,
        lambda: platform.signing_key,
        lambda: platform.chain,
        lambda: platform.gateway,
        lambda: platform.reviewer,
        lambda: platform.vault,
        lambda: current_pack(platform),
        rules,
    ]
    for check in checks:
        try:
            check()
        except (PrismError, OSError) as error:
            yield str(error)


def risks(settings: Settings) -> Iterator[str]:
    """What it would start without, but should not."""
    advice = {
        "PRISM_INTAKE_AUTH is unsigned, so anyone can spend any slot.": (
            settings.intake_auth == "unsigned"
        ),
        "PRISM_AUDIT_COMPUTE is unset, so a pod's owner can be paid on edited results.": (
            settings.rents_pods and settings.audit_compute is None
        ),
        "PRISM_OPENROUTER_API_KEY_FILE is unset, so no model reads a submission.": (
            settings.openrouter_api_key_file is None
        ),
        "PRISM_EVAL_TIER is not private, so no run is checked for contamination.": (
            settings.tier != "private"
        ),
        "BASE_CHALLENGE_GATEWAY_ENDPOINT names no gateway, so no leaf leaves this machine.": (
            settings.gateway_endpoint in (None, "dry-run")
        ),
        "PRISM_ADMIN_TOKENS_FILE is unset, so the admin routes answer 503.": (
            settings.admin_tokens_file is None
        ),
    }
    return (text for text, applies in advice.items() if applies)
