"""The commands that check results from their evidence, and export that evidence."""

import dataclasses
import re
from pathlib import Path
from typing import Annotated

import typer

from prism_cli import output
from prism_cli.loading import load_platform
from prism_core.errors import PrismError

app = typer.Typer()
SubmissionId = Annotated[str, typer.Argument(metavar="ID", help="A submission id.")]


@app.command()
def verify(
    target: Annotated[
        str, typer.Argument(metavar="ID|DIR", help="A submission id, or an exported folder.")
    ],
    json: output.JsonFlag = False,
) -> None:
    """Re-hash and re-grade a run's frozen evidence."""
    from prism_services.evidence.export import verify_folder
    from prism_services.evidence.verify import verify_submission

    with output.failure_as_json(json, verified=False):
        if target and Path(target).is_dir():
            verified = verify_folder(Path(target))
        elif re.fullmatch("[0-9a-f]{64}", target):
            verified = verify_submission(load_platform(), target)
        else:
            raise PrismError(f"{target!r} is neither a folder nor a submission id of 64 hex digits")
    facts = dataclasses.asdict(verified)
    if json:
        output.print_json(
            {"verified": True, "regraded": verified.replay_digest is not None, **facts}
        )
        return
    output.say(facts.pop("summary"))
    for name, value in facts.items():
        if value is not None:
            output.say(f"  {name:<16} {value}")


@app.command()
def export(
    submission_id: SubmissionId,
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
) -> None:
    """Write a run's evidence, seeds and result for anyone to verify, once its rounds are over."""
    from prism_services.evidence.export import export as write_export

    write_export(load_platform(), submission_id, out)
    print(f"Exported to {out}. `prism verify` checks that folder on any machine.")
