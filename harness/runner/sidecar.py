"""Telemetry that spawned workers leave in a file, as the existing service has them do."""

import json
from pathlib import Path

from harness.runner import telemetry

FOLDERS = ("prism_ddp", "dense_1b_ddp", "loopmoe_ddp")
MAX_REPORTS = 100_000


def forward_sidecar(workdir: Path) -> None:
    """Pass its reports on as if they had been made here. Its probe curve is not used."""
    for path in (workdir / folder / "telemetry.json" for folder in FOLDERS):
        if not path.is_file():
            continue
        try:
            for point in json.loads(path.read_bytes())["reports"][:MAX_REPORTS]:
                telemetry.report(point["loss"], point["step"], point.get("grad_norm"))
        except (OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            print(f"{path} is not a usable telemetry sidecar: {error!r}")
