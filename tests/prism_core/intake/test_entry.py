import pytest

from prism_core.intake import check_entry
from prism_core.screening.source import MAX_FILE_BYTES
from tests.prism_core.intake.samples import ENTRY, refused

BUILD = "def build_model(ctx): ...\n"


@pytest.mark.parametrize(
    "source",
    [
        "raise SystemExit('never run')\n" + ENTRY,
        "\ufeff" + ENTRY.replace("\n", "\r\n"),
        "from mine import build_model, fit as train",
        "from mine import *",
        "build_model, train = make()",
        BUILD + "train: object = fit",
        BUILD + "if fast:\n    def train(model, ctx): ...",
        BUILD + "try:\n    pass\nexcept ImportError:\n    from slow import train",
    ],
)
def test_ways_to_bind_the_interface(source):
    check_entry("run.py", source.encode())


@pytest.mark.parametrize(
    "rest",
    [
        "# def train(model, ctx)",
        "train()",
        "train: object",
        "recipe.train = fit",
        "from mine import train as fit",
        "class Recipe:\n    def train(self): ...",
        "def main():\n    train = fit",
        "async def train(model, ctx): ...",
        "[train for train in splits]",
    ],
)
def test_things_that_do_not_bind_train(rest):
    with refused("patch", r"run.py does not define `train\(model, ctx\)` at"):
        check_entry("run.py", (BUILD + rest).encode())


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "build_model.* or `train"),
        (b"\n\ndef train(:", "run.py, line 3, is not valid Python"),
        (b"\nx = 1\0", "run.py, line 2, holds a NUL"),
        (b"# coding: nonsense\n", "run.py, line 1, .* encoding"),
        (b"(" * 1000, "run.py, line 1, .* nested"),
        (b"-" * 20_000 + b"1", "run.py is nested too deeply"),
        (b"1" + b"+1" * 20_000, "run.py is nested too deeply"),
        (b"#" * (MAX_FILE_BYTES + 1), "larger than"),
    ],
    ids=["empty", "syntax", "nul", "coding", "brackets", "unary", "sum", "large"],
)
def test_unusable_sources(source, cause):
    with refused("patch", cause):
        check_entry("run.py", source)


def test_the_entry_must_be_a_python_file():
    with refused("patch", "not Python"):
        check_entry("run.txt", ENTRY.encode())
