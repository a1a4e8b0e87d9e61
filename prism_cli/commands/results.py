"""The commands that work on stored results: auditing, rescoring and querying them."""

import base64
from pathlib import Path
from typing import Annotated

import typer

from prism_cli import output
from prism_cli.loading import load_competition, load_platform, load_settings
from prism_cli.options import SubmissionId
from prism_core.errors import PrismError

app = typer.Typer()


@app.command()
def audit(
    submission_id: SubmissionId,
    retrain: Annotated[
        bool, typer.Option("--retrain", help="Also train it again, which a score needs to be paid.")
    ] = False,
    json: output.JsonFlag = False,
) -> None:
    """Check a submission's score by evaluating its checkpoint on the operator's own machine.

    With --retrain, the model is also trained again, and that result replaces the score. If the
    submission has already had this audit, the earlier verdict is shown.
    """
    from prism_services.audit.verification import audit_now

    with output.failure_as_json(json, passed=False), output.progress() as show:
        platform = load_competition()
        done = audit_now(
            platform, platform.audit_compute, submission_id, retrain=retrain, progress=show
        )
    assert done.outcome is not None
    report, scores = done.outcome.report, done.outcome.model_dump(include={"score_before", "score"})
    if json:
        output.print_json(
            {
                "passed": done.state == "passed",
                "submission_id": submission_id,
                "audit_id": done.id,
                **scores,
                "g2_lead": None,
                **report.model_dump(mode="json"),
                "findings": [finding._asdict() for finding in report.findings],
            }
        )
    else:
        print(
            f"Audit {done.id} {done.state}. Score: {scores['score']}, was {scores['score_before']}."
        )
        if gap := report.pod_gap:
            print(
                f"  Against the audit, the pod got {gap.flips.gained} more right and "
                f"{gap.flips.lost} more wrong of {gap.items} answers, and its loss was at most "
                f"{max([0, *gap.loss_gains.values()]):.2%} lower."
            )
        if (gap := report.retrained_gap) and (lead := report.g2_lead):
            print(
                "  Against the retrained model, the miner's run had "
                f"benchmark accuracy {100 * lead.accuracy:+.1f} points and "
                f"loss {-sum(gap.loss_gains.values()):+.2%}."
            )
    if report.findings:
        code, message = report.findings[0]
        raise PrismError(f"the audit failed, with {code}: {message}")


@app.command()
def retire(json: output.JsonFlag = False) -> None:
    """Replace the sealed text, the secret text on which models' losses decide the order of pay.

    `prism up` then measures every verified checkpoint on the new text, without training. After
    that the new text takes over, and the old text is published.
    """
    from prism_services.audit.queue import unexamined
    from prism_services.audit.sealed_loss import retire as begin_retirement

    platform = load_competition()
    with output.progress() as show:
        successor = begin_retirement(platform, show)
    with platform.store.read() as tx:
        owed = sum(each.text_id == successor.id for each in unexamined(platform.settings, tx))
    if json:
        output.print_json({"sha256": successor.sha256, "exams_left": owed})
    else:
        when = (
            f"takes over once {owed} verified checkpoint(s) have taken it" if owed else "is in use"
        )
        print(f"The new sealed text, {successor.sha256}, {when}.")


@app.command()
def rescore(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the changes.")] = False,
    submission_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Rescore only this submission.")
    ] = None,
    rule: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="benchmarks, bits_per_byte, shadow or composite-v<N>. A rule other than the "
            "configured rule is only previewed.",
        ),
    ] = None,
    json: output.JsonFlag = False,
) -> None:
    """Recompute scores from stored metrics, show which ones change, and save them. No GPU."""
    from prism_services.scoring.rescore import apply_rescoring, plan_rescoring
    from prism_services.scoring.rescore_report import HEADERS, RescoreReport

    platform = load_competition(rule_too=False)
    with output.progress() as show:
        plan = plan_rescoring(platform, rule, only=submission_id, progress=show)
    report = RescoreReport.of(plan, platform.settings)
    applies = not (dry_run or plan.preview_because)
    if not json:
        if report.moves:
            output.print_table(HEADERS, (move.cells for move in report.moves))
        print(report.summary if applies else report.preview, flush=True)
    if applies:
        with output.progress("saving the new scores"):
            apply_rescoring(platform, plan)
    if json:
        output.print_json({"applied": applies, **report.model_dump()})
    elif applies:
        applied = "Applied. The next epoch uses the new scores, and the old ones stay on record."
        print(applied if report.changed else "Nothing was written.")


@app.command()
def attribution(
    submission_id: SubmissionId,
    reference: Annotated[
        str,
        typer.Option(metavar="NAME", help="The reference model: transformer-pp or hybrid-delta."),
    ] = "transformer-pp",
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the two ZIPs go.")] = Path(),
    json: output.JsonFlag = False,
) -> None:
    """Write two ZIPs that show whether a gain comes from the architecture or the kernels.

    They swap the kernels of a submission and a reference model. Run each with `prism miner run`.
    """
    from prism_services.operations.attribution import plan_attribution

    plan = plan_attribution(load_platform(), submission_id, reference=reference)
    paths = [out / f"{run.cell}-{run.run_id}.zip" for run in plan.runs]
    try:
        out.mkdir(parents=True, exist_ok=True)
        for run, path in zip(plan.runs, paths, strict=True):
            path.write_bytes(base64.b64decode(run.zip_base64))
    except OSError as error:
        raise PrismError(f"cannot write to {out}: {error.strerror}") from None
    if json:
        runs = [
            {**run.model_dump(exclude={"zip_base64"}), "path": path}
            for run, path in zip(plan.runs, paths, strict=True)
        ]
        output.print_json({**plan.model_dump(), "runs": runs})
    else:
        print(*paths, plan.note, "Run each with `prism miner run ZIP`.", sep="\n")


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="A query in DuckDB's SQL.")],
    json: output.JsonFlag = False,
    csv: Annotated[Path | None, typer.Option(help="Write the result to this CSV file.")] = None,
    parquet: Annotated[Path | None, typer.Option(help="Write the result as Parquet here.")] = None,
) -> None:
    """Query the lake, the tables of all results, with SQL. `show tables` lists the tables."""
    from prism_resources.home import Home
    from prism_resources.lake import Lake

    if csv and parquet:
        raise PrismError("give --csv or --parquet, not both")
    path = csv or parquet
    if path and ((path.exists() and not path.is_file()) or not path.parent.is_dir()):
        raise PrismError(f"{path} is not a file in an existing folder")
    with Lake(Home(load_settings()).lake).result(query) as result:
        if path:
            (result.write_csv if csv else result.write_parquet)(path)
            output.say(f"Wrote {len(result):,} row(s) to {path}", output.errors)
        if json:
            for line in result.json_lines():
                print(line)
        elif not path:
            output.print_table(result.names, result.text_rows())
