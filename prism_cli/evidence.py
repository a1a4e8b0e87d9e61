"""Commands that check a run's evidence, and hand it to others."""

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prism_cli.output import JsonFlag, print_json, printable
from prism_core.errors import PrismError

if TYPE_CHECKING:
    from prism_resources.platform import Platform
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
    try:
        verified = _verify(target)
    except (PrismError, OSError) as error:
        if json:
            print_json({"verified": False, "error": str(error)})
        raise PrismError(printable(str(error))) from None  # a stranger chose the file names
    facts = dataclasses.asdict(verified)
    if json:
        print_json({"verified": True, "regraded": verified.replay_digest is not None, **facts})
        return
    print(facts.pop("summary"))
    for name, value in facts.items():
        if value is not None:
            print(f"  {name:<16} {value}")


@app.command()
def export(
    submission_id: Annotated[str, typer.Argument(metavar="ID", help="A submission id.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
) -> None:
    """Write a run's evidence, seeds and result for anyone to verify, once its rounds are over."""
    from prism_services.export import export as write_export

    write_export(_platform(), submission_id, out)
    print(f"Exported to {out}. `prism verify` checks that folder on any machine.")


def _verify(target: str) -> "Verification":
    from prism_services.export import verify_folder
    from prism_services.verify import verify_submission

    if target and Path(target).is_dir():
        return verify_folder(Path(target))
    if re.fullmatch("[0-9a-f]{64}", target):
        return verify_submission(_platform(), target)
    raise PrismError(f"{target!r} is neither a folder nor a submission id of 64 hex digits")


def _platform() -> "Platform":
    from prism_resources.platform import Platform
    from prism_resources.settings import load_settings

    return Platform(load_settings())
