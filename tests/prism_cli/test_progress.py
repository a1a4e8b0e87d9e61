"""Progress on a real terminal, and in a log."""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys
import time

from prism_cli import output

# It takes its next step only when the test has seen the last one.
WORK = """
from prism_cli.output import print_json, progress

with progress() as show:
    for message in ("step 50 of 200", "step 1,500 of 2,000 \\x1b]0;title\\x07[red]\\nend"):
        show(message)
        input()
    print_json({"ok": True})
"""
STYLE = r"\x1b\[[0-9;?]*[a-zA-Z]"


def test_a_terminal_gets_a_bar_that_fills_and_standard_output_stays_clean():
    screen, terminal = pty.openpty()
    variables = {"TERM": "xterm", "COLUMNS": "80", "NO_COLOR": "1", "PYTHONIOENCODING": "utf-8"}
    with subprocess.Popen(
        [sys.executable, "-c", WORK],
        env=variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=terminal,
        bufsize=0,
    ) as work:
        os.close(terminal)
        seen = b""
        for words in (b"Step 50 of 200.", b"[red] end."):
            while words not in seen:
                seen += os.read(screen, 4096)
                assert len(seen) < 100_000, seen[-500:]  # the bar is drawn four times a second
            work.stdin.write(b"\n")
        with contextlib.suppress(OSError):  # Linux reports a closed terminal as an error
            while more := os.read(screen, 4096):
                seen += more
        os.close(screen)
        assert json.loads(work.stdout.read()) == {"ok": True}
    assert work.returncode == 0

    drawn = re.sub(STYLE, "", seen.decode())
    bars = re.findall(r"(━*) +\[[\d:]+\] Step ([\d,]+) of", drawn)
    assert {(len(bar), step) for bar, step in bars} == {(4, "50"), (12, "1,500")}
    assert not {*"\x1b\x07"} & {*drawn} and drawn.count("\n") == 1
    assert seen.endswith(b"\x1b[2K")  # the bar's line is erased


def test_a_log_gets_one_line_for_quick_work_however_much_it_says(capsys):
    with output.progress() as show:
        for step in range(1000):
            show(f"{'reading' if step % 2 else 'writing'} file {step} of 1000")
    printed = capsys.readouterr()
    assert not printed.out and re.fullmatch(r"\[[\d:]+\] Writing file 0 of 1000.\n", printed.err)


def test_a_log_gets_the_latest_message_again_during_a_silence(capsys, monkeypatch):
    monkeypatch.setattr(output, "SHORTEST_PAUSE_S", 0.01)
    printed, deadline = "", time.monotonic() + 30
    with output.progress() as show:
        show("starting")
        show("copying \x1b[2Jthe store")
        while printed.count("Copying") < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
            printed += capsys.readouterr().err
    assert printed.count("] Copying \N{REPLACEMENT CHARACTER}[2Jthe store.\n") >= 2


def test_lines_are_few_and_never_over_five_minutes_apart():
    times = [0.0]
    while times[-1] < 6 * 3600:
        times.append(times[-1] + output.pause_between_lines(times[-1]))
    assert sum(each < 300 for each in times) <= 10
    assert times[-1] - times[-2] == 300
