"""`prism sql`."""

from pathlib import Path
from typing import Annotated

import typer

from prism_cli.output import JsonFlag, errors, print_json, print_table
from prism_core.errors import PrismError

app = typer.Typer()


@app.command()
def sql(
    query: Annotated[str, typer.Argument(help="In DuckDB's SQL.")],
    json: JsonFlag = False,
    csv: Annotated[Path | None, typer.Option(help="Write the result to this CSV file.")] = None,
    parquet: Annotated[Path | None, typer.Option(help="Write it to this Parquet file.")] = None,
) -> None:
    """Query the lake with DuckDB. `show tables` lists its views."""
    from prism_resources.lake import Lake
    from prism_resources.lake.export import write_csv, write_parquet
    from prism_resources.settings import load_settings

    files = {path: write for path, write in ((csv, write_csv), (parquet, write_parquet)) if path}
    if csv and parquet:
        raise PrismError("give --csv or --parquet, not both")
    for path in files:
        if (path.exists() and not path.is_file()) or not path.parent.is_dir():
            raise PrismError(f"{path} is not a file in an existing folder")
    table = Lake(load_settings().home / "lake").query(query)
    for path, write in files.items():
        write(table, path)
        errors.print(f"Wrote {table.num_rows:,} row(s) to {path}", soft_wrap=True)
    if json:
        print_json(table.to_pylist())
    elif not files:
        print_table(
            table.column_names, zip(*(each.to_pylist() for each in table.columns), strict=True)
        )
