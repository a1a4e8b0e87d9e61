"""Commands that check a run's evidence, and hand it to others."""

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prism_cli.loading import load_platform
from prism_cli.output import JsonFlag, failure_as_json, print_json, say
from prism_core.errors import PrismError

if TYPE_CHECKING:
    from prism_services.replay import Verification

app = typer.Typer()


@app.command()
def verify(
    target: Annotated[
        str, typer.Argument(metavar="ID|DIR", help="A submission id, or an exported folder.")
    ],
    json: JsonFlag = False,
) -> None:
    """Re-hash and re-grade a run's frozen evidence."""
    with failure_as_json(json, verified=False):
        verified = _verify(target)
    facts = dataclasses.asdict(verified)
    if json:
        print_json({"verified": True, "regraded": verified.replay_digest is not None, **facts})
        return
    say(facts.pop("summary"))
    for name, value in facts.items():
        if value is not None:
            say(f"  {name:<16} {value}")


@app.command()
def export(
    submission_id: Annotated[str, typer.Argument(metavar="ID", help="A submission id.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
) -> None:
    """Write a run's evidence, seeds and result for anyone to verify, once its rounds are over."""
    from prism_services.export import export as write_export

    write_export(load_platform(), submission_id, out)
    print(f"Exported to {out}. `prism verify` checks that folder on any machine.")


def _verify(target: str) -> "Verification":
    from prism_services.export import verify_folder
    from prism_services.verify import verify_submission

    if target and Path(target).is_dir():
        return verify_folder(Path(target))
    if re.fullmatch("[0-9a-f]{64}", target):
        return verify_submission(load_platform(), target)
    raise PrismError(f"{target!r} is neither a folder nor a submission id of 64 hex digits")
