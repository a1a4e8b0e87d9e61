"""The commands that run the competition: `demo`, `up`, `api` and `worker`."""

from pathlib import Path
from typing import Annotated

import typer

from prism_cli.loading import check_before_serving, load_platform, require_torch
from prism_cli.output import JsonFlag

app = typer.Typer()
Host = Annotated[str, typer.Option(help="The address that the API listens on.")]
Port = Annotated[int, typer.Option(min=1, max=65535, help="The API's port.")]


@app.command()
def demo(
    corpus: Annotated[
        Path | None, typer.Option(help="A Parquet file with a `text` column to train on.")
    ] = None,
    benchmarks: Annotated[
        Path | None,
        typer.Option(help="A folder with a file for each of the eight benchmarks (group G2)."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Run a small competition on this machine: train, score and rank four example models."""
    require_torch()
    from prism_cli.serving.demo import run_demo

    run_demo(corpus=corpus, benchmarks=benchmarks, as_json=json)


@app.command()
def up(
    host: Host = "127.0.0.1",
    port: Port = 8092,
    ui_port: Annotated[int, typer.Option(min=1, max=65535, help="The Dagster UI's port.")] = 3000,
) -> None:
    """Run the competition: the API, the Dagster UI and the scheduler. Ctrl-C stops them all."""
    require_torch()
    from prism_cli.serving.supervisor import supervise

    supervise(host=host, port=port, ui_port=ui_port)


@app.command()
def api(host: Host = "127.0.0.1", port: Port = 8092) -> None:
    """Start only the API and its pages. It accepts submissions, but runs none."""
    from prism_cli.serving.http import serve_forever
    from prism_resources import logs

    platform = load_platform()
    check_before_serving(platform)
    logs.configure()
    serve_forever(platform, host, port)


@app.command()
def worker(
    processes: Annotated[
        int, typer.Option(min=1, help="How many batches to work on at once. Each uses one core.")
    ] = 1,
) -> None:
    """Work on batches of rescoring and regrading from the Celery queue, until Ctrl-C."""
    from prism_assets.runtime.worker import work
    from prism_resources import logs

    platform = load_platform()
    logs.configure()
    raise typer.Exit(work(platform, processes=processes))
