"""`prism worker`."""

from typing import Annotated

import typer

from prism_cli.loading import load_platform

app = typer.Typer()


@app.command()
def worker(
    processes: Annotated[int, typer.Option(min=1, help="Chunks at once. Each takes a core.")] = 1,
) -> None:
    """Take chunks of rescoring and regrading from the broker, until Ctrl-C."""
    from prism_assets.worker import work
    from prism_resources import logs

    platform = load_platform()
    logs.configure()
    raise typer.Exit(work(platform, processes=processes))
