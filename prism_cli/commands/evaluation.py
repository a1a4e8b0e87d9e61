"""`prism eval`, which examines a pretrained model or a submission's checkpoint on any pack."""

import re
from pathlib import Path
from typing import Annotated

import typer

from prism_cli.loading import load_platform, require_torch
from prism_cli.options import split_groups
from prism_cli.output import JsonFlag, print_json, progress
from prism_core.errors import PrismError

app = typer.Typer()


@app.command("eval")
def evaluate(
    model: Annotated[
        str,
        typer.Argument(help="A submission id, or hf:<name or folder> for a Hugging Face model."),
    ],
    pack: Annotated[Path, typer.Option(help="A folder made by `prism pack build`.")],
    groups: Annotated[
        str | None,
        typer.Option(
            help="Task groups, such as g1,g2. Default: all in the pack, but no g6 or g8 for hf:."
        ),
    ] = None,
    items: Annotated[
        Path | None, typer.Option(help="Write each question's result to this JSON Lines file.")
    ] = None,
    plots: Annotated[
        Path | None, typer.Option(help="The folder for plots. Default: in PRISM_HOME.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Evaluate a pretrained model or a submission's checkpoint, exactly as a real run does.

    An hf: model's result is saved, and appears as a baseline on the winner's model card.
    """
    require_torch()
    from eval_packs import Pack
    from prism_cli.score_card import print_grades, write_plots
    from prism_core.scoring.lattices import g2_lattice
    from prism_services.operations.examine import examine
    from prism_services.publishing.model_card import record_reference
    from prism_services.reporting.intervals import metric_interval

    if items is not None and (items.is_dir() or not items.parent.is_dir()):
        raise PrismError(f"--items {items} is not a file in an existing folder")
    opened, platform = Pack.open(pack), load_platform()
    with progress() as show:
        examined = examine(
            platform,
            platform.compute,
            model,
            opened,
            groups=split_groups(groups),
            reference_logprobs=items is not None,
            progress=show,
        )
    grades = examined.grades
    if model.startswith("hf:") and not examined.findings:
        record_reference(platform.home, model.removeprefix("hf:"), opened.digest, grades)
    if items is not None:
        items.write_text("".join(f"{item.model_dump_json()}\n" for item in grades.items))
    metrics = {key: metric.value for key, metric in grades.metrics.items()}
    reasons = [f"{code}: {message}" for code, message in examined.findings]
    score = 0 if reasons else g2_lattice(metrics)
    drawn = write_plots(grades, plots or platform.home.plots / re.sub(r"\W+", "-", model))
    if json:
        print_json(
            {
                "model": model,
                "pack_tier": opened.tier,
                "metrics": metrics,
                "intervals": {
                    key: metric_interval(metric) for key, metric in grades.metrics.items()
                },
                "censored": {key: m.censored for key, m in grades.metrics.items() if m.censored},
                "score": score,
                "reasons": reasons,
                "positions": examined.positions.model_dump(),
                "plots": drawn,
                **grades.model_dump(include={"unanswered", "partial_groups", "mirror_defence"}),
            }
        )
        return
    print_grades(grades)
    print(f"{model} on the {opened.tier} pack left {grades.unanswered} requests unanswered.")
    scored = [f"Score: {score:,}"] if any(".g2." in key for key in metrics) else []
    print(*scored, *reasons, *(f"Wrote {path}" for path in drawn), sep="\n")
