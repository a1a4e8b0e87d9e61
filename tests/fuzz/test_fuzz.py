import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow

FAULTY_PARSERS = """
import sys
from tests.fuzz.harness import Target, fuzz, stand_guard

def refuse(text):
    raise LookupError(text)

def spin(*_):
    while True:
        pass

stand_guard()
for read in (
    lambda case, folder: (folder / "inside").touch(),
    lambda case, folder: refuse("no"),
    lambda case, folder: 1 / 0,
    lambda case, folder: refuse("\\0"),
    lambda case, folder: open(sys.argv[1], "w"),
    spin,
):
    target = Target(lambda rng: None, read, LookupError, 1)
    print(*fuzz("", target, seed=0, numbers=[0], case_limit_s=0.1 * (read is spin)).findings)
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_every_parser_gives_a_result_or_its_own_refusal():
    ended = python("-m", "tests.fuzz")
    assert ended.returncode == 0, ended.stdout + ended.stderr
    both_ways = re.findall(r" [1-9]\d* accepted, [1-9]\d* refused, 0 findings", ended.stdout)
    assert len(both_ways) == len(ended.stdout.splitlines()) > 0, ended.stdout


def test_the_harness_notices_each_kind_of_fault(tmp_path):
    lines = python("-c", FAULTY_PARSERS, tmp_path / "outside").stdout.splitlines()
    found = [line.partition(" ")[0] for line in lines]
    assert found == ["", "", "ZeroDivisionError", "AssertionError", "Breach", "Breach"]
    assert not (tmp_path / "outside").exists()
