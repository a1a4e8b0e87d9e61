"""`prism pack`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from prism_cli.output import JsonFlag, print_json, print_table, progress

app = typer.Typer(help="Eval packs.", no_args_is_help=True)
Groups = Annotated[str | None, typer.Option(help="Comma-separated, such as g2. Unset: all.")]


def split_groups(groups: str | None) -> list[str] | None:
    return None if groups is None else [name.strip().lower() for name in groups.split(",")]


@app.command()
def build(
    tier: Annotated[Literal["public_dev", "public", "private"], typer.Option()],
    out: Annotated[Path, typer.Option(help="A new or empty folder, or a pack to replace.")],
    source_dir: Annotated[
        Path | None,
        typer.Option("--from", help="Read <task>.jsonl or .parquet files here, not from the Hub."),
    ] = None,
    groups: Groups = None,
    rows: Annotated[int | None, typer.Option(help="The first N rows of each source.")] = None,
    json: JsonFlag = False,
) -> None:
    """Build a pack: at most 400 rows a file, under a manifest of hashes."""
    from eval_packs import build_pack

    with progress() as show:
        pack = build_pack(
            out,
            tier=tier,
            source_dir=source_dir,
            groups=split_groups(groups),
            rows=rows,
            progress=show,
        )
    if json:
        print_json({"tier": pack.tier, "digest": pack.digest, "rows": pack.row_counts})
    else:
        print_table(["file", "rows"], pack.row_counts.items())
        print(f"Built the {pack.tier} pack {pack.digest} in {out}.")
