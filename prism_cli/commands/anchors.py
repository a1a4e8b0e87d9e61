"""`prism anchors`, which manages anchor sets and measures seed variance."""

import re
import signal
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from prism_cli.loading import load_platform, require_torch
from prism_cli.output import JsonFlag, print_json, print_table, progress
from prism_core.errors import PrismError

if TYPE_CHECKING:
    from prism_core.emission.variance import SeedVariance
    from prism_core.scoring.composite import Composite
    from prism_services.scoring.anchors import PublishedSet

app = typer.Typer(
    help="Manage anchor sets, the reference values that scale the composite score's metrics.",
    no_args_is_help=True,
)


def _parse_version(text: str) -> int:
    if not re.fullmatch("v?[0-9]{1,9}", text):
        raise PrismError(f"{text!r} is not a version, such as 4 or v4")
    return int(text.removeprefix("v"))


Version = Annotated[int, typer.Argument(parser=_parse_version, metavar="VERSION", help="4 or v4.")]


@app.command("list")
def list_sets(json: JsonFlag = False) -> None:
    """List the anchor sets, and show how much results vary between training seeds."""
    from prism_services.scoring.anchors import catalogue

    found = catalogue(load_platform())
    if json:
        print_json(found.model_dump(mode="json"))
        return
    _print_sets(found.anchors)
    if found.seed_variance is None:
        print("Seed variance has not been measured: run `prism anchors replicate`.")
    else:
        _print_variance(found.seed_variance)


@app.command()
def show(version: Version, json: JsonFlag = False) -> None:
    """Print an anchor set's exact text. The set's hash is the SHA-256 of this text."""
    from prism_services.scoring.anchors import published_set

    found = published_set(load_platform(), version)
    if json:
        print_json(found.model_dump(mode="json"))
    else:
        print(found.text, end="")


@app.command()
def calibrate(
    first: Annotated[
        list[str], typer.Option("--from", metavar="ID...", help="Scored reference submissions.")
    ],
    # An option takes one value, so the rest of `--from A B C` arrive as arguments.
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    base: Annotated[
        str, typer.Option(metavar="VERSION", help="The set to copy metrics and weights from.")
    ] = "v3",
    json: JsonFlag = False,
) -> None:
    """Make a new anchor set from reference runs, and show what they would score under it."""
    from prism_services.scoring import anchors

    platform = load_platform()
    version, references = anchors.calibrate(
        platform, [*first, *(more or [])], base=_parse_version(base)
    )
    made = anchors.published_set(platform, version)
    if json:
        results = {id: each and each.model_dump(mode="json") for id, each in references.items()}
        print_json({**made.model_dump(mode="json"), "references": results})
        return
    _print_sets([made])
    print_table(
        ["reference", "composite", "score", "groups at 0", "failed gates"],
        [(id[:12], *_summary(result)) for id, result in references.items() if result],
    )
    print(f"Read it with `prism anchors show {version}`, then pre-register it.")


@app.command()
def preregister(
    version: Version,
    notes: Annotated[str | None, typer.Option(help="Published beside the hash.")] = None,
    json: JsonFlag = False,
) -> None:
    """Publish a new set's hash before the set is used, so that it cannot be changed unseen."""
    from prism_services.scoring import anchors

    platform = load_platform()
    anchors.preregister(platform.store, version, notes=notes)
    _report(anchors.published_set(platform, version), json)


@app.command()
def activate(version: Version, json: JsonFlag = False) -> None:
    """Start scoring with a pre-registered set. Run `prism rescore` to update earlier scores."""
    from prism_services.scoring import anchors

    platform = load_platform()
    anchors.activate(platform.store, version)
    found = anchors.published_set(platform, version)
    _report(found, json)
    if not (found.in_use or json):
        print(f"PRISM_ANCHOR_VERSION keeps v{platform.settings.anchor_version} in use.")


@app.command()
def replicate(
    example: Annotated[
        str | None, typer.Option(help="An example to train. Default: dense.")
    ] = None,
    submission: Annotated[
        str | None, typer.Option(metavar="ID", help="A submission to train instead.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="How many runs: at least 3.")] = 5,
    json: JsonFlag = False,
) -> None:
    """Train one model with several seeds on this machine, and publish how much results vary."""
    if example and submission:
        raise PrismError("give --example or --submission, not both")
    require_torch()
    from prism_examples import example_bundle
    from prism_services.foundations.rounds import known_metagraph
    from prism_services.scoring.seed_variance import replicate, submitted_bundle

    platform = load_platform()
    if platform.settings.tier == "private":
        known_metagraph(platform, platform.chain)  # opens the round whose seed draws the pack
    if submission:
        bundle = submitted_bundle(platform.store, submission)
    else:
        bundle = example_bundle(example or "dense", platform.recipe.automodel_pin_id)
    # The pod is detached, and would train on for hours if this process ended without releasing it.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    with progress() as show:
        variance = replicate(platform, platform.compute, bundle, seeds=seeds, progress=show)
    if json:
        print_json(variance.model_dump(mode="json"))
    else:
        _print_variance(variance)


def _report(found: "PublishedSet", json: bool) -> None:
    if json:
        print_json(found.model_dump(mode="json"))
    else:
        _print_sets([found])


def _print_sets(sets: "list[PublishedSet]") -> None:
    def when(time: datetime | None) -> str | None:
        return None if time is None else f"{time:%Y-%m-%d %H:%M:%S %Z}"

    print_table(
        ["version", "status", "sha256", "pre-registered", "activated"],
        [
            (
                f"v{each.version}{' (in use)' if each.in_use else ''}",
                each.status,
                each.prereg_hash,
                when(each.preregistered_at),
                when(each.activated_at),
            )
            for each in sets
        ],
    )


def _summary(result: "Composite") -> tuple[str, int, str, str]:
    return (
        f"{result.composite:.4f}",
        result.lattice or 0,
        ", ".join(each.group for each in result.groups if each.g == 0),
        ", ".join(reason["gate"] for reason in result.reasons),
    )


def _print_variance(variance: "SeedVariance") -> None:
    from prism_core.emission.variance import MAX_CLONE_RATE

    print_table(
        ["metric", "standard deviation"],
        [(metric, f"{sigma:.4f}") for metric, sigma in variance.sigma.items()],
        title=f"Between {variance.replicates} training seeds",
    )
    print(f"The G2 score is {variance.score_mean:,.0f} ± {variance.score_sigma:,.0f}.")
    verdict = "is under" if variance.clone_rate < MAX_CLONE_RATE else "is not under"
    print(
        f"A clone of the champion takes the crown in {variance.clone_rate:.1%} of rounds. "
        f"That {verdict} the {MAX_CLONE_RATE:.0%} that `sig` needs in `live`."
    )
