"""`prism rescore`."""

from typing import Annotated

import typer

from prism_cli.loading import load_platform
from prism_cli.output import JsonFlag, print_json, print_table, progress

app = typer.Typer()


@app.command()
def rescore(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show who would move.")] = False,
    submission_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="One submission. Unset: all.")
    ] = None,
    rule: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="benchmarks, shadow or composite-v<N>. Any but the configured one is a preview.",
        ),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Score stored metrics again, with no pod. Shows who moves, then applies it."""
    from prism_services.rescore import apply_rescoring, plan_rescoring
    from prism_services.rescore_report import HEADERS, Report

    platform = load_platform()
    with progress() as show:
        plan = plan_rescoring(platform, rule, only=submission_id, progress=show)
    report = Report.of(plan, platform.settings)
    if not json:
        if report.moves:
            print_table(HEADERS, (move.cells for move in report.moves))
        print(report.summary, flush=True)
    if applies := not (dry_run or plan.preview_because):
        apply_rescoring(platform, plan)
    if json:
        print_json({"applied": applies, **report.model_dump()})
    elif applies and report.changed:
        print("Applied. The old scores are kept, and the new ones are in the outbox.")
    else:
        print("Nothing was written.")
