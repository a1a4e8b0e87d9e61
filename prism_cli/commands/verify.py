"""The commands that check results from their evidence, and export that evidence."""

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prism_cli import output
from prism_cli.loading import load_platform
from prism_cli.options import SubmissionId
from prism_core.errors import PrismError
from prism_core.metagraph import BURN_UID

if TYPE_CHECKING:
    from prism_services.evidence.epoch import ReplayedEpoch

NOT_YET = 3
app = typer.Typer()


@app.command()
def verify(
    target: Annotated[
        str | None,
        typer.Argument(metavar="[ID|DIR]", help="A submission id, or an exported folder."),
    ] = None,
    api: Annotated[
        str | None, typer.Option(metavar="URL", help="Recompute an epoch's payout from this API.")
    ] = None,
    epoch: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Default: the newest epoch with final results."),
    ] = None,
    key: Annotated[
        list[str] | None,
        typer.Option(metavar="HOTKEY", help="The operator's public key. Repeat it if it changed."),
    ] = None,
    json: output.JsonFlag = False,
) -> None:
    """Check a run's stored evidence and grade it again or, with --api, recompute a payout.

    With --api, the exit status is 1 if a check fails, and 3 if a check must wait because the
    operator has not yet revealed a round's secret seed.
    """
    from prism_services.evidence.folder import verify_folder

    if api is not None and target is None:
        _verify_epoch(api, epoch, key or [], json=json)
        return
    with output.failure_as_json(json, verified=False), output.progress("checking the evidence"):
        if target is None or api is not None or epoch is not None or key:
            raise PrismError("give either ID or DIR alone, or --api URL with --epoch N")
        if target and Path(target).is_dir():
            verified = verify_folder(Path(target))
        elif re.fullmatch("[0-9a-f]{64}", target):
            from prism_services.evidence.verify import verify_submission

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


def _verify_epoch(url: str, number: int | None, keys: list[str], *, json: bool) -> None:
    from prism_cli.downloads import Downloader
    from prism_core.hotkeys import parse_hotkey
    from prism_services.evidence.epoch import verify_epoch
    from prism_services.evidence.links import step

    try:
        with output.progress() as show, Downloader(url, show) as client:
            named = [parse_hotkey(key) for key in keys]
            replayed = verify_epoch(client.fetch, number, keys=named, progress=show)
    except (PrismError, OSError) as error:
        if json:
            link = getattr(error, "link", None)
            steps = [step(link, "broken", str(error))] if link else []
            output.print_json(
                {"verified": False, "broken_link": link, "error": str(error), "steps": steps}
            )
        raise
    if json:
        output.print_json(_as_json(replayed))
    else:
        _show(replayed)
    if replayed.found.waiting:
        raise typer.Exit(NOT_YET)


def _as_json(replayed: "ReplayedEpoch") -> dict[str, object]:
    record = replayed.record
    return {
        "verified": not replayed.found.waiting,
        "broken_link": None,
        **record.model_dump(include={"epoch", "revision", "public_key", "merkle_root"}),
        "entries": len(record.entries),
        "regraded": replayed.regraded,
        "paid": replayed.paid,
        "steps": replayed.found.steps(),
        "notes": replayed.found.notes,
    }


def _show(replayed: "ReplayedEpoch") -> None:
    record, found = replayed.record, replayed.found
    verdict = "cannot be verified yet" if found.waiting else "is verified"
    output.say(
        f"Epoch {record.epoch} {verdict}. It has {len(record.leaves)} leaves under "
        f"`{record.terms.emission_mode}`, and {replayed.regraded} of its {len(record.entries)} "
        "entries were regraded."
    )
    waiting = [
        f"{', '.join(what[:3])}{f' and {len(what) - 3} more' if what[3:] else ''}: {why}."
        for why, what in found.waiting.items()
    ]
    paid = [
        f"{hotkey}  {value:,}" + ("  (burnt)" if record.uids.get(hotkey) == BURN_UID else "")
        for hotkey, value in replayed.paid.items()
    ]
    for title, lines in (
        ("Not checked yet", waiting),
        ("Paid", paid or ["Nobody, so everything burns."]),
        ("Links that held", [", ".join(found.checked)]),
        ("Notes", found.notes),
        ("Taken on trust", found.on_trust),
    ):
        for line in (f"{title}:", *(f"  {line}" for line in lines)) if lines else ():
            output.say(line)


@app.command()
def export(
    submission_id: SubmissionId,
    out: Annotated[Path, typer.Option(help="A new or empty folder.")],
) -> None:
    """Write a run's evidence to a folder that anyone can verify, once its seeds are public."""
    from prism_services.evidence.export import export as write_export

    write_export(load_platform(), submission_id, out)
    print(f"Exported to {out}. `prism verify` checks that folder on any machine.")
