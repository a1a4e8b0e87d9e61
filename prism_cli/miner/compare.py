"""`prism miner compare`, which tells whether one entry trains to a lower loss than another."""

import contextlib
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from prism_cli.miner.local import UNJAILED, Jail, kit_settings, require_train_extra
from prism_cli.options import NoJail
from prism_cli.output import JsonFlag, print_json, print_table, progress, say
from prism_core.errors import PrismError
from prism_services.kit.verdict import MAX_SEEDS

if TYPE_CHECKING:
    from prism_services.kit.comparison import Comparison

app = typer.Typer()


@app.command()
def compare(
    a: Annotated[Path, typer.Argument(metavar="A.zip", help="The baseline.")],
    b: Annotated[Path, typer.Argument(metavar="B.zip", help="The change to test.")],
    seeds: Annotated[
        int, typer.Option(min=1, max=MAX_SEEDS, help="How many times each is trained.")
    ] = 3,
    seed: Annotated[
        int, typer.Option(min=0, max=1 << 62, help="The first seed. The others count up from it.")
    ] = 1,
    steps: Annotated[
        int | None,
        typer.Option(min=1, max=10**7, help="The step limit. The FLOPs limit scales with it."),
    ] = None,
    flops: Annotated[float | None, typer.Option(help="The FLOPs limit, such as 3e12.")] = None,
    context: Annotated[
        int | None, typer.Option(min=1, max=65_536, help="The training sequence length, in tokens.")
    ] = None,
    arch: Annotated[
        str | None, typer.Option(help="Sizes for the model, such as d_model=128,n_layer=4.")
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Use the real competition's sizes and limits.")
    ] = False,
    corpus: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Parquet with a `text` column. Default: PRISM_DATASET_PATH, or else a download "
            "of the first rows of the competition's corpus.",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the plot, figures and logs go.")
    ] = None,
    jail: Jail = None,
    no_jail: NoJail = False,
    json: JsonFlag = False,
) -> None:
    """Train two ZIPs on real text with the same seeds, and say whether B's loss is lower."""
    from prism_services.kit.check import reporting, screened
    from prism_services.kit.comparison import Comparison

    if flops is not None and not 0 < flops < math.inf:
        raise PrismError("--flops must be a positive number, such as 3e12")
    sizes, settings = _parse_arch(arch), kit_settings(no_jail=no_jail, jail=jail, corpus=corpus)
    comparison, entries = Comparison((str(a), str(b)), seeds), []
    with contextlib.ExitStack() as stack, reporting(comparison.common):
        for path, report in zip((a, b), comparison.reports.values(), strict=True):
            with reporting(report):
                entries.append(stack.enter_context(screened(path, settings, report, any_pin=live)))
        if not comparison.notes("reasons"):
            require_train_extra()
            from prism_services.kit.compare import CompareOptions, compare_entries

            comparison.common.warnings += [UNJAILED] if no_jail else []
            options = CompareOptions(
                seeds=range(seed, seed + seeds),
                live=live,
                steps=steps,
                flops=flops,
                context=context,
                arch=sizes,
                jail="none" if no_jail else jail,
                out=out,
            )
            with progress() as show, contextlib.suppress(KeyboardInterrupt):
                compare_entries(entries, settings, comparison, options, show)
    if json:
        print_json(comparison.to_json())
    else:
        _print_comparison(comparison)
    if comparison.status != "passed":
        cause = next(iter(comparison.notes("reasons")), "it was interrupted").partition("\n")[0]
        raise PrismError(f"{comparison.status}: {cause}")


def _parse_arch(text: str | None) -> dict[str, int] | None:
    if text is None:
        return None
    sizes = {}
    for part in text.split(","):
        if not (found := re.fullmatch(r"\s*(\w+)\s*=\s*([0-9]{1,9})\s*", part)):
            raise PrismError(f"--arch takes whole numbers, as in d_model=128,n_layer=4: {part!r}")
        sizes[found[1]] = int(found[2])
    return sizes


def _print_comparison(comparison: "Comparison") -> None:
    for (label, report), name in zip(comparison.reports.items(), comparison.names, strict=True):
        size = "" if report.n_params is None else f", {report.n_params:,} parameters"
        say(f"{label}: {name}{size}")
    if comparison.size:
        caps = "The {recipe} recipe, with {steps:,} steps, {flops:.3g} FLOPs, context {context:,}."
        say(caps.format(**comparison.size))
        if arch := comparison.size["arch"]:
            say(f'Both were given ctx["arch"] = {arch}.')
        say("Text: {corpus}, with {heldout_texts} rows held out.".format(**comparison.size))
    if comparison.pairs:
        print_table(
            ["seed", "A, bits a byte", "B, bits a byte", "B - A", "A spent", "B spent"],
            (
                [
                    pair.seed,
                    *(f"{loss:.4f}" for loss in pair.losses),
                    f"{pair.b.bits_per_byte - pair.a.bits_per_byte:+.4f}",
                    *(f"{side.spend_fraction:.1%}" for side in (pair.a, pair.b)),
                ]
                for pair in comparison.pairs
            ),
        )
    for kind in ("warnings", "reasons"):
        for line in comparison.notes(kind):
            say(f"{kind[:-1].capitalize()}: {line}")
    if difference := comparison.difference:
        if difference.seeds < comparison.seeds_asked:
            say(f"Only {difference.seeds} of {comparison.seeds_asked} pairs finished.")
        say(f"{difference.figures}.")
        say(f"{difference.headline}. {difference.explanation}")
        say(f"Plot: {comparison.plot}")
    if comparison.folder:
        say(f"Figures and logs: {comparison.folder}")
