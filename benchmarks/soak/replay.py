"""A pod's whole work in the soak: a recorded phase's files, with this order's canary in them.

A Lium pod runs this file in place of the examiner: replay.py PHASE RECORDING...
"""

import json
import sys
from pathlib import Path

REPORTS = {"train": "training.json", "exam": "responses.json"}
CHOICE = "nemo_automodel/components/models/toy/recording.txt"
"""The file in a patch that says which recording it stands for."""


def replayed(recording: Path, phase: str, order: dict) -> dict[str, bytes]:
    """The status comes last, as it does from the examiner."""
    paths = sorted(recording.glob("checkpoint/*")) if phase == "train" else []
    paths += [recording / "results" / name for name in (f"{phase}.log", REPORTS[phase])]
    paths.append(recording / "results" / f"{phase}.status.json")
    old = json.loads((recording / "order.json").read_bytes())["probes"][phase]["canary"].encode()
    new = order["probes"][phase]["canary"].encode()
    return {str(path.relative_to(recording)): path.read_bytes().replace(old, new) for path in paths}


if __name__ == "__main__":
    phase, *recordings = sys.argv[1:]
    run = Path("run")
    recording = Path(recordings[int((run / "tree" / CHOICE).read_text())])
    order = json.loads((run / "order.json").read_bytes())
    for name, content in replayed(recording, phase, order).items():
        (run / name).parent.mkdir(exist_ok=True)
        (run / "partial").write_bytes(content)
        (run / "partial").replace(run / name)
