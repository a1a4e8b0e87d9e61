"""The miner's commands that run locally: `init`, `pack`, `check` and `run`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from prism_cli.loading import load_settings
from prism_cli.options import Keep, NoJail, Steps, Zip, split_groups
from prism_cli.output import JsonFlag, print_checks, print_json, print_table, progress, say
from prism_core.errors import PrismError
from prism_core.submission import Json

if TYPE_CHECKING:
    from eval_packs import Grades
    from prism_resources.settings import Settings
    from prism_services.kit.check import KitReport

app = typer.Typer()
UNJAILED = "NOT JAILED: the code had your own rights, and could have read the answers."
Jail = Annotated[
    Literal["bubblewrap", "seccomp"] | None,
    typer.Option(help="The kind of sandbox. Most rented pods use `seccomp`, which needs root."),
]


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    reference: Annotated[
        Literal["dense", "hybrid"], typer.Option(help="The model to start from.")
    ] = "dense",
    api: Annotated[
        str | None,
        typer.Option(
            envvar="PRISM_API_URL",
            help="Use this competition's base code. Default: that of PRISM_PROFILE.",
        ),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Make a git checkout of the base code (the pin), with a reference model to edit."""
    from prism_cli.miner.client import Client
    from prism_core.recipe import RECIPES
    from prism_services.kit.checkout import make_checkout

    settings = load_settings()
    recipe = settings.recipe
    if api is not None:
        with Client(api) as client:
            digest = client.get("/v1/recipe").get("automodel_content_sha256")
        if not (known := [r for r in RECIPES.values() if r.automodel_content_sha256 == digest]):
            raise PrismError("that API has a pin that this kit does not know: upgrade the kit")
        recipe = known[0]
    with progress() as show:
        make_checkout(folder, settings, recipe, reference, show)
    if json:
        print_json({"folder": folder, "pin_id": recipe.automodel_pin_id, "reference": reference})
        return
    say(f"{folder} holds {recipe.automodel_pin_id}, with the {reference} reference on top.")
    say("Edit nemo_automodel/components/models/ there, then run `prism miner pack`.")


@app.command()
def pack(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The folder that `init` made.")
    ] = Path(),
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Default: submission.zip in DIR.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Make a submission's ZIP from all your changes to the base code, including new files."""
    from prism_core.intake import parse_patch, write_zip
    from prism_services.kit.checkout import find_checkout, pack_checkout

    bundle = pack_checkout(folder, load_settings(), out=out)
    out = out or (find_checkout(folder) or folder) / "submission.zip"
    out.write_bytes(write_zip(bundle))
    files = [section.path for section in parse_patch(bundle.patch)]
    if json:
        print_json({"zip": out, "submission_id": bundle.submission_id, "files": files})
        return
    say("\n".join(["The patch touches:", *files]))
    say(f"Wrote {out}. Its submission id is {bundle.submission_id}.")


@app.command()
def check(path: Zip, no_jail: NoJail = False, json: JsonFlag = False) -> None:
    """Check a ZIP on this machine, without submitting it.

    It applies the server's rules for files and source code. Then it runs the preflight, which
    builds the model, trains it for a few steps, saves it and loads it again.
    """
    from prism_services.kit.check import KitReport, lacking_for_training, reporting, screened

    settings, report = kit_settings(no_jail=no_jail), KitReport()
    with reporting(report), screened(path, settings, report) as entry:
        if lacking_for_training():
            report.skipped.append("The preflight: it needs the [train] extra.")
        elif report.reasons:
            report.skipped.append("The preflight: rejected code is not run.")
        else:
            from prism_services.kit.run import check_model

            report.warnings += [UNJAILED] if no_jail else []
            with progress() as show:
                check_model(entry, settings, report, jailed=not no_jail, progress=show)
    _finish(report, json=json)


@app.command()
def run(
    path: Zip,
    groups: Annotated[
        str | None,
        typer.Option(help="Task groups, such as g1,g3. Default: all. g2, the score, always runs."),
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Try a short run at full size. It gives no score.")
    ] = False,
    steps: Steps = None,
    corpus: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Parquet with a `text` column to train on.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, max=(1 << 63) - 1, help="Replaces the training seed.")
    ] = None,
    jail: Jail = None,
    keep: Keep = None,
    no_jail: NoJail = False,
    json: JsonFlag = False,
) -> None:
    """Train and evaluate a tiny version of the model as the server would, and print its score."""
    from prism_services.kit.check import KitReport, reporting, screened

    settings = kit_settings(no_jail=no_jail, jail=jail, corpus=corpus, seed=seed)
    report, grades = KitReport(), None
    with reporting(report), screened(path, settings, report, any_pin=live) as entry:
        require_train_extra()
        if not report.reasons:
            from prism_services.kit.run import RunOptions, rehearse_entry, run_entry

            report.warnings += [UNJAILED] if no_jail else []
            options = RunOptions(
                groups=split_groups(groups),
                jail="none" if no_jail else jail,
                steps=steps,
                keep=keep,
            )
            with progress() as show:
                if live:
                    rehearse_entry(entry, settings, report, options, show)
                else:
                    grades = run_entry(entry, settings, report, options, show)
    if report.status == "rejected":
        report.score = 0
    _finish(report, grades, json=json)


def print_labels(labels: Json) -> None:
    words = [("yes" if v else "no") if isinstance(v, bool) else v for v in labels.values()]
    print_table(["how it was earned", ""], zip(labels, words, strict=True))


def kit_settings(
    *, no_jail: bool, jail: str | None = None, corpus: Path | None = None, seed: int | None = None
) -> "Settings":
    """Returns the settings, changed by the options that were given."""
    if no_jail and jail:
        raise PrismError("give --jail or --no-jail, not both")
    settings = load_settings()
    if no_jail and settings.profile != "dev":
        raise PrismError("--no-jail is for the dev profile only")
    given = {"dataset_path": corpus and corpus.absolute(), "seed_override": seed}
    return settings.model_copy(update={name: x for name, x in given.items() if x is not None})


def require_train_extra() -> None:
    from prism_services.kit.check import lacking_for_training

    if name := lacking_for_training():
        raise PrismError(f"this command needs {name}: install PRISM with its [train] extra")


def _finish(report: "KitReport", grades: "Grades | None" = None, *, json: bool) -> None:
    if json:
        print_json(dataclasses.asdict(report))
    else:
        _print_report(report, grades)
    if report.status != "passed":
        cause = report.reasons[0].partition("\n")[0] if json else "see the reason above"
        raise PrismError(f"{report.status}: {cause}")


def _print_report(report: "KitReport", grades: "Grades | None") -> None:
    if report.metrics and report.budget:
        held_out = "Held-out loss: {bits_per_byte:.4f} bits a byte, after {tokens_seen:,} tokens"
        say(held_out.format(**report.metrics))
        spent = "Spent {spend_fraction:.1%} of the FLOPs. Limit that ended training: {binding_cap}."
        say(f"{spent} Unanswered items: {{unanswered}}.".format(**report.budget))
    if grades:
        from prism_cli.score_card import print_grades

        print_grades(grades)
    if report.checks:
        print_checks(report.checks)
    if report.labels:
        print_labels(report.labels)
    if report.n_params is not None:
        say(f"Parameters: {report.n_params:,}")
    if report.tokenizer:
        say("Tokenizer: {source}, {vocab_size:,} entries".format(**report.tokenizer))
    for reach in report.reach:
        say("Budget in {recipe} ({basis}): {summary}".format(**reach))
    if report.logs:
        say(f"Logs: {report.logs}")
    notes = {"Skipped": report.skipped, "Warning": report.warnings, "Reason": report.reasons}
    for kind, lines in notes.items():
        for line in lines:
            say(f"{kind}: {line}")
    if report.score is not None:
        say(f"Score: {report.score:,} of 1,000,000")
    if report.status == "passed":
        say(
            "Passed. The server also checks for copied code, which `submit --precheck` tries, "
            "and has the patch reviewed."
        )
