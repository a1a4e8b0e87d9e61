"""python -m tests.conformance FILE prints our result for each case of a vector file, as JSON."""

import json
import math
import sys
from pathlib import Path
from typing import Any

from tests.conformance import emission, scoring

FUNCTIONS = scoring.FUNCTIONS | emission.FUNCTIONS


def result_of(case: dict[str, Any]) -> Any:
    return _encoded(FUNCTIONS[case["function"]](case["input"]))


def main(arguments: list[str]) -> None:
    if len(arguments) != 1:
        sys.exit(__doc__)
    try:
        cases = json.loads(Path(arguments[0]).read_bytes())["cases"]
        unknown = {case["function"] for case in cases} - FUNCTIONS.keys()
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"{arguments[0]} is not a file of cases: {error}")
    if unknown:
        sys.exit(f"no function {min(unknown)!r}; there are {', '.join(FUNCTIONS)}")
    print(json.dumps({case["name"]: result_of(case) for case in cases}, indent=1))


def _encoded(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _encoded(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_encoded(value) for value in node]
    return json.dumps(node) if isinstance(node, float) and not math.isfinite(node) else node


if __name__ == "__main__":
    main(sys.argv[1:])
