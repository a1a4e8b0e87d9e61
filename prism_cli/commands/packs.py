"""`prism pack`, which builds eval packs and corrects their answers."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

from prism_cli.loading import load_platform
from prism_cli.options import split_groups
from prism_cli.output import JsonFlag, print_json, print_table, progress
from prism_core.errors import PrismError
from prism_core.rounds import Round

app = typer.Typer(
    help="Build and correct eval packs, the sets of questions that exams are drawn from.",
    no_args_is_help=True,
)


@app.command()
def build(
    tier: Annotated[
        Literal["public_dev", "public", "private"],
        typer.Option(
            help="public_dev is built in, public takes each dataset's first rows, and private is "
            "a secret sample of the other rows."
        ),
    ],
    out: Annotated[Path, typer.Option(help="A new or empty folder, or a pack to replace.")],
    source_dir: Annotated[
        Path | None,
        typer.Option("--from", help="Read <task>.jsonl or .parquet files here, not from the Hub."),
    ] = None,
    groups: Annotated[
        str | None,
        typer.Option(help="Task groups, such as g1,g2. Default: all, or all that --from has."),
    ] = None,
    rows: Annotated[
        int | None, typer.Option(help="Rows in each file. Default: it depends on the task.")
    ] = None,
    seed: Annotated[
        str | None,
        typer.Option(
            metavar="HEX", help="The seed of a private sample. Default: the current round's."
        ),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Build an eval pack, with at most 400 rows in each file and a manifest of their hashes."""
    from eval_packs import build_pack
    from eval_packs.pack.tasks import GROUPS

    if seed is not None and tier != "private":
        raise PrismError(f"--seed is for --tier private. A {tier} pack takes the first rows.")
    round, commits = _draw(seed) if tier == "private" else (None, {})
    with progress() as show:
        pack = build_pack(
            out,
            tier=tier,
            source_dir=source_dir,
            groups=split_groups(groups),
            rows=rows,
            seed=round.derive("pack") if round else None,
            commits=commits,
            progress=show,
        )
    left_out = [] if groups else [group for group in GROUPS if group not in pack.groups]
    if json:
        print_json(
            {
                "tier": pack.tier,
                "digest": pack.digest,
                "groups": pack.groups,
                "left_out": left_out,
                "rows": pack.row_counts,
                "stand_ins": pack.stand_ins,
                "notes": pack.notes,
            }
        )
        return
    print_table(["file", "rows"], pack.row_counts.items())
    absent = [f"{group} is left out: {source_dir} has none of its files" for group in left_out]
    for remark in (*pack.stand_ins, *pack.notes, *absent):
        print(f"{remark}.")
    print(f"Built the {pack.tier} pack {pack.digest} in {out}.")


@app.command()
def correct(
    digest: Annotated[
        str, typer.Argument(help="The stored pack's digest, as a run's metrics give it.")
    ],
    mended: Annotated[
        Path,
        typer.Option("--from", help="A pack of the same questions, with the right answers."),
    ],
    json: JsonFlag = False,
) -> None:
    """Correct wrong answers in a stored pack, for past and future runs. It prints no answer."""
    from eval_packs import Pack
    from prism_services.grading.regrade import correct_pack

    done = correct_pack(load_platform(), digest, Pack.open(mended))
    if json:
        print_json(vars(done))
        return
    if done.answers:
        print_table(["task", "answers corrected"], done.answers.items())
    state = "Recorded." if done.recorded else "Nothing is new."
    print(f"{state} Corrections in force for this pack: {sum(done.answers.values())}.")
    if done.to_regrade:
        print("Launch the job `regrade` for these submissions, then run `prism rescore`:")
        print(*done.to_regrade, sep="\n")


def _draw(seed: str | None) -> tuple[Round, dict[str, str]]:
    """Returns the round that draws a private pack, and the Hub commits to draw it from."""
    if seed is None:
        from prism_services.foundations.packs import commits_in_use
        from prism_services.foundations.rounds import current_round, known_metagraph

        platform = load_platform()
        known_metagraph(platform, platform.chain)  # opens the first round
        return current_round(platform.store), commits_in_use(platform)
    if not re.fullmatch("([0-9a-fA-F]{2})+", digits := seed.strip().removeprefix("0x")):
        raise PrismError("--seed takes pairs of hex digits, as /v1/rounds shows a revealed seed.")
    return Round(number=0, first_epoch=0, last_epoch=0, seed=bytes.fromhex(digits)), {}
