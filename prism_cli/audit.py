"""`prism audit`."""

from typing import Annotated

import typer

from prism_cli.loading import load_platform
from prism_cli.output import JsonFlag, failure_as_json, print_json, progress
from prism_core.errors import PrismError

app = typer.Typer()


@app.command()
def audit(
    submission_id: Annotated[str, typer.Argument(metavar="ID", help="A submission id.")],
    retrain: Annotated[
        bool, typer.Option("--retrain", help="Repeat its training too, and compare.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Have a checkpoint sit its exam again on the audit compute. The result becomes its score.

    An audit that already has a verdict is shown, and not repeated.
    """
    from prism_core.audit import Report
    from prism_services.audit import audit_now

    with failure_as_json(json, passed=False), progress() as show:
        done = audit_now(load_platform(), submission_id, retrain=retrain, progress=show)
    report = Report.model_validate(done.result["report"])
    scores = {name: done.result[name] for name in ("score_before", "score")}
    if json:
        print_json(
            {
                "passed": done.state == "passed",
                "submission_id": submission_id,
                "audit_id": done.id,
                **scores,
                **report.model_dump(mode="json"),
                "findings": [finding._asdict() for finding in report.findings],
            }
        )
    else:
        print(
            f"Audit {done.id} {done.state}. Score: {scores['score']}, was {scores['score_before']}."
        )
        for name, gap in (
            ("The pod", report.pod_gap),
            ("Against retraining", report.retrained_gap),
        ):
            if gap is not None:
                print(
                    f"  {name}: {gap.flips.gained} more right and {gap.flips.lost} more wrong "
                    f"of {gap.items}; loss at most {max([0, *gap.loss_gains.values()]):.2%} lower."
                )
        for group, tally in report.untrained.items():
            if "/" not in group:  # a whole group, and not one of its tasks
                print(
                    f"  Untrained, {group}: {tally.right} of {tally.items} right; "
                    f"answer-blind, {tally.blind * tally.items:.0f}."
                )
    if report.findings:
        code, message = report.findings[0]
        raise PrismError(f"the audit failed, with {code}: {message}")
