import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from eval_packs.pack.rows import read_rows
from prism_core.errors import PrismError

ROWS = st.lists(st.fixed_dictionaries({"text": st.text(max_size=12)}), min_size=1, max_size=4)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("rows") / "lambada.jsonl"


@settings(max_examples=50)
@given(
    rows=ROWS,
    encoding=st.sampled_from(["utf-8", "utf-16-le", "utf-16-be"]),
    mark=st.sampled_from(["", "\ufeff"]),
    between=st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\r\n \t\r\n", "\n\ufeff"]),
    end=st.sampled_from(["", "\n", "\r\n\r\n"]),
)
@example(rows=[{"text": "a\u2028b\x85c"}], encoding="utf-8", mark="", between="\n", end="")
def test_how_a_file_was_saved_does_not_change_its_rows(path, rows, encoding, mark, between, end):
    text = mark + between.join(json.dumps(row, ensure_ascii=False) for row in rows) + end
    path.write_bytes(text.encode(encoding))
    assert [row.values for row in read_rows(path)] == rows


@settings(max_examples=50)
@given(junk=st.binary(max_size=24), mark=st.sampled_from([b"", b"\xef\xbb\xbf", b"\xff\xfe"]))
def test_any_bytes_give_rows_or_an_error_that_names_the_file(path, junk, mark):
    path.write_bytes(mark + junk)
    try:
        rows = list(read_rows(path))
    except PrismError as error:
        assert str(path) in str(error)
    else:
        assert all(isinstance(row.values, dict) for row in rows)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('{}\n{"text": "café"}'.encode("cp1252"), "line 2: byte 0xe9 is not valid UTF-8"),
        ("{}".encode("utf-32"), "encoded as UTF-32"),
        ("{}\n{}".encode("utf-16")[:-1], "line 2: .* not valid UTF-16"),
        (b'{}\r\n\r\n{"text": ', "line 3: not one JSON object"),
        (b'{"text": "\\ud800"}', "line 1: not one JSON object"),
        (b"[{}]", "line 1: expected a JSON object"),
    ],
)
def test_an_unreadable_file_is_refused_with_the_cause(path, data, message):
    path.write_bytes(data)
    with pytest.raises(PrismError, match=message):
        list(read_rows(path))


def test_a_damaged_parquet_file_is_refused(tmp_path):
    path = tmp_path / "piqa.parquet"
    path.write_text("a pointer to a file that was never fetched")
    with pytest.raises(PrismError, match="not a readable Parquet file"):
        list(read_rows(path))
