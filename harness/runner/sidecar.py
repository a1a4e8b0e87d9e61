"""Telemetry from spawned workers, which cannot reach `prism_telemetry` and leave a file instead."""

import json
from pathlib import Path

from harness.runner.telemetry import Telemetry

FOLDERS = ("prism_ddp", "dense_1b_ddp", "loopmoe_ddp")
MAX_REPORTS = 100_000


def forward_sidecar(workdir: Path, telemetry: Telemetry) -> None:
    """Pass its reports on as if they had been made here. Its probe curve is not used."""
    for path in (workdir / folder / "telemetry.json" for folder in FOLDERS):
        if not path.is_file():
            continue
        try:
            for point in json.loads(path.read_bytes())["reports"][:MAX_REPORTS]:
                telemetry.report(point["loss"], point["step"], point.get("grad_norm"))
        except (OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            print(f"{path} is not a usable telemetry sidecar: {error!r}")
