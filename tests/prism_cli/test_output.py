import json
import sys

import pytest

from prism_cli import main
from prism_core.errors import PrismError


def test_no_error_can_steer_a_terminal(monkeypatch, capsys):
    def failing():
        raise PrismError("it crashed: \x1b]0;title\x1b[2J\u202e\n\tin train")

    monkeypatch.setattr(main, "app", failing)
    with pytest.raises(SystemExit):
        main.main()
    printed = capsys.readouterr().err
    assert not {*"\x1b\u202e"} & {*printed}
    assert printed.startswith("prism: it crashed") and printed.endswith("\n        in train\n")


@pytest.mark.slow
def test_a_nested_number_is_still_json(monkeypatch, capsys, tmp_path):
    query = "select ['nan'::double, 2] odd, {'total': sum(1.5), 'top': 'inf'::double} s"
    monkeypatch.setenv("PRISM_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["prism", "sql", query, "--json"])
    with pytest.raises(SystemExit):
        main.main()
    rows = json.loads(capsys.readouterr().out)
    assert rows == [{"odd": ["NaN", 2], "s": {"total": 1.5, "top": "Infinity"}}]
