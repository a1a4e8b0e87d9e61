import json
from pathlib import Path

SETS = json.loads((Path(__file__).parents[1] / "vectors/anchors.json").read_text())["sets"]


def declared_keys(*versions):
    return {
        key
        for version in versions
        for name, group in SETS[version]["groups"].items()
        if name != "conf"
        for key in group["metrics"]
    }
