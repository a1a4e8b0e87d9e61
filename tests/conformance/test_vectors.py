import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conformance.__main__ import main, result_of
from tests.prism_core.vectors import load

ROOT = Path(__file__).parents[2]
CASES = [case for file in ("scoring.json", "emission.json") for case in load(file)]


def assert_matches(ours, expected, at="result"):
    if isinstance(expected, dict):
        assert ours.keys() == expected.keys(), at
        for key in expected:
            assert_matches(ours[key], expected[key], f"{at}.{key}")
    elif isinstance(expected, list):
        assert len(ours) == len(expected), at
        for index, pair in enumerate(zip(ours, expected, strict=True)):
            assert_matches(*pair, f"{at}[{index}]")
    elif isinstance(expected, float):
        assert ours == pytest.approx(expected, rel=0, abs=1e-12), at
    else:
        assert (type(ours), ours) == (type(expected), expected), at


@pytest.mark.parametrize(
    "case", [case for case in CASES if "quirk" not in case["name"]], ids=lambda case: case["name"]
)
def test_we_reproduce(case):
    assert_matches(result_of(case), case["expected"])


def test_the_command_prints_results_by_name(tmp_path):
    cases = {case["function"]: case for case in reversed(CASES) if "quirk" not in case["name"]}
    file = tmp_path / "cases.json"
    file.write_text(json.dumps({"cases": [case | {"expected": None} for case in cases.values()]}))
    done = subprocess.run(
        [sys.executable, "-m", "tests.conformance", file],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=True,
    )
    assert_matches(json.loads(done.stdout), {c["name"]: c["expected"] for c in cases.values()})


def test_the_command_needs_only_pydantic_and_numpy():
    others = ["pytest", "prism_resources", "eval_packs", "harness", "httpx", "rbcl", "base58"]
    code = f"import sys; sys.modules |= dict.fromkeys({others}); import tests.conformance.__main__"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "not a file of cases"), ('{"cases": [{"function": "magic"}]}', "no function 'magic'")],
)
def test_the_command_says_what_is_wrong_with_a_file(tmp_path, content, message):
    (tmp_path / "cases.json").write_text(content)
    with pytest.raises(SystemExit, match=message):
        main([str(tmp_path / "cases.json")])
