import ast
import codecs
import warnings
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prism_core.errors import Refusal
from prism_core.intake import DEV_PIN_ID, DEV_PIN_SHA256, new_files_patch
from prism_core.screening import source
from prism_core.screening.source import parse_all, parse_python
from prism_resources.pin import Pin, stage_dev_pin
from tests.prism_core.intake.samples import BUNDLE, PATCH, refused

UNUSABLE = {
    "syntax": (b"\n\ndef f(:", "line 3, is not valid Python"),
    "nul": (b"\n\0", "line 2, holds a NUL"),
    "bytes": (b"\n\n# \xff\n", "line 3, has an unusable encoding"),
    "unknown": (b"# coding: nonsense\n", "line 1, .* encoding"),
    "not text": (b"# coding: hex\nx", "line 1, "),
    "mismatch": (b"# coding: ascii\nx = '\xff'", "line 1, "),
    "disguise": (b"#!python\n# coding: utf-7\n", "line 2, has an unusable encoding"),
    "deep": (b"\n1" + b"+1" * source.MAX_DEPTH, "line 2, is nested too deeply: the limit is 200"),
    "elif": (b"if a: b\n" + b"elif a: b\n" * 5000, "nested too deeply"),
    "attributes": (b"a" + b".a" * 20_000, "nested too deeply"),
    "lambdas": (b"lambda:" * 20_000 + b"1", "nested too deeply"),
    "large": (b"#" * (source.MAX_FILE_BYTES + 1), "larger than 524,288 bytes"),
    "dense": (b"a;" * source.MAX_FILE_TOKENS, "150,000 words and signs"),
    "fields": (b"f'" + b"{a}" * 5000 + b"'", "4,096 opening braces"),
}


@pytest.mark.parametrize(("content", "cause"), UNUSABLE.values(), ids=UNUSABLE)
def test_unusable_python_is_refused_by_file_and_cause(content, cause):
    with refused("patch", f"^m.py.*{cause}"):
        parse_python("m.py", content)


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + "\nx = 'é'\n".encode(),
        "\r\nx = 'é'\r\n".encode(),
        "# -*- coding: latin-1 -*-\nx = 'é'\n".encode("latin-1"),
    ],
)
def test_marks_line_ends_and_coding_lines(content):
    [statement] = parse_python("m.py", content).body
    assert (statement.lineno, statement.value.value) == (2, "é")


def test_the_parser_warns_of_nothing():
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        assert len(parse_python("m.py", b"x = '\\d'\ny = 1if x else 2").body) == 2
        warnings.warn("ours", stacklevel=1)
    assert [str(warning.message) for warning in seen] == ["ours"]


def test_totals_are_limited(monkeypatch):
    with refused("patch", "4,194,304 bytes in all"):
        list(parse_all({f"{n}.py": b"#" * source.MAX_FILE_BYTES for n in range(9)}))
    monkeypatch.setattr(source, "MAX_TOTAL_NODES", 5)
    assert [path for path, _ in parse_all({"a.py": b"a = 1", "b.txt": b"("})] == ["a.py"]
    with refused("patch", "5 syntax nodes in all"):
        list(parse_all({"a.py": b"a = 1", "b.py": b"a = 1"}))


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.sampled_from([b"", b"# coding: utf-16\n", b"# coding: cp1252\r", b"f'{"]), st.binary())
def test_any_bytes_parse_or_are_refused(head, rest):
    try:
        assert isinstance(parse_python("m.py", head + rest), ast.Module)
    except Refusal as refusal:
        assert str(refusal).startswith("m.py")


def test_intake_parses_each_touched_file_once(tmp_path, monkeypatch):
    stage_dev_pin(tmp_path / "pin")
    pin = Pin(pin_id=DEV_PIN_ID, root=tmp_path / "pin", content_sha256=DEV_PIN_SHA256)
    parsed, parse = Counter(), source._parse
    monkeypatch.setattr(source, "_parse", lambda p, s: parsed.update([p]) or parse(p, s))

    pin.check(replace(BUNDLE, patch=PATCH + new_files_patch({"b.py": "b = 1\n", "c.txt": "(\n"})))
    assert parsed == {BUNDLE.entry: 1, "b.py": 1}
    with refused("patch", "b.py, line 2, is not valid Python"):
        pin.check(replace(BUNDLE, patch=PATCH + new_files_patch({"b.py": "\nb = (\n"})))
