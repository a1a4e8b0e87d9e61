"""`prism rehearse`."""

import dataclasses
import signal
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from prism_cli.miner.options import Keep, Steps
from prism_cli.output import JsonFlag, failure_as_json, print_checks, print_json, progress, say
from prism_core.errors import PrismError

app = typer.Typer()


@app.command()
def rehearse(
    path: Annotated[
        Path | None, typer.Argument(metavar="[ZIP]", help="Unset: the dense reference.")
    ] = None,
    compute: Annotated[
        Literal["local", "ssh", "lium"],
        typer.Option(help="Where to run it. `lium` rents on PRISM_LIUM_API_KEY_FILE."),
    ] = "local",
    steps: Steps = None,
    keep: Keep = None,
    json: JsonFlag = False,
) -> None:
    """Run the live job shortened, store no score, and project the whole against its limits."""
    from prism_resources.home import Home
    from prism_resources.settings import load_settings
    from prism_services.kit.check import read_bundle
    from prism_services.operations import rehearsal
    from prism_services.operations.hand_run import OutputFolder

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the pod is released
    with failure_as_json(json, ok=False, checks=[], n_params=None, projected=None):
        settings, bundle = load_settings(), read_bundle(path) if path else None
        keeping = OutputFolder.for_run(Home(settings), "rehearsal", keep)
        with progress() as show:
            done = rehearsal.rehearse(
                settings, bundle, where=compute, steps=steps, keeping=keeping, progress=show
            )
    checks = [dataclasses.asdict(check) for check in done.checks]
    if json:
        print_json(
            {
                "ok": not done.failures,
                "checks": checks,
                "n_params": done.run and done.run.harvest.training.n_params,
                "projected": done.projected and dataclasses.asdict(done.projected),
                "logs": keeping.folder,
            }
        )
    else:
        print_checks(checks)
        say(f"The logs are in {keeping.folder}. No score was stored.")
    if done.failures:
        failed = ", ".join(check.name for check in done.checks if check.status == "failed")
        raise PrismError(f"the live job would not succeed here; failed: {failed}")
