import io
import json
import logging
import subprocess
import sys
from datetime import datetime

import pytest

from prism_core.errors import OperatorFault
from prism_core.lifecycle import OPERATOR, Status
from prism_resources import logs
from prism_services.runs.steps import fail, step
from tests.api.client import Client


@pytest.fixture
def lines(caplog):
    for name in logs.OURS:
        caplog.set_level(logging.INFO, name)
    handler = logging.StreamHandler(io.StringIO())
    handler.setFormatter(logs.JsonLines())
    logging.getLogger().addHandler(handler)
    yield lambda: [json.loads(line) for line in handler.stream.getvalue().splitlines()]
    logging.getLogger().removeHandler(handler)


@pytest.fixture
def client(platform, lines):
    return Client(platform)


@pytest.fixture
def submission_id(client):
    return client.submit().json()["submission_id"]


def story(lines, submission_id):
    return [line["message"] for line in lines() if line.get("submission_id") == submission_id]


@pytest.mark.slow
def test_a_submissions_lines_tell_its_story(platform, client, submission_id, lines):
    def screen():
        with step(platform, submission_id) as (submission, _):
            with platform.store.write() as tx:
                fail(tx, submission, OPERATOR, "no disk", retry=False)
            raise OperatorFault("no disk")

    with pytest.raises(OperatorFault):
        screen()
    client.get(f"/v1/submissions/{submission_id}?key=hunter2", headers={"X-Key": "hunter2"})
    client.get("/health")
    assert story(lines, submission_id) == [
        "now queued",
        "step screen began",
        f"now failed: {{'class': '{OPERATOR.name}', 'error': 'no disk'}}",
        "step screen failed: no disk",
        f"GET /v1/submissions/{submission_id}",
    ]
    assert [line["status"] for line in lines() if "status" in line] == [202, 200, 200]
    assert "hunter2" not in str(lines())


@pytest.mark.slow
def test_a_quiet_poll_and_a_change_rolled_back_leave_no_line(platform, submission_id, lines):
    with step(platform, submission_id, waits=False):
        pass
    with pytest.raises(KeyError), platform.store.write() as tx:
        tx.submissions.move(submission_id, Status.FAILED)
        raise KeyError
    assert story(lines, submission_id) == ["now queued"]


def test_a_miners_text_stays_one_short_string():
    text = '"}\n{"level": "forged"}\u2028\x1b[2J\ud800%s' + "x" * 10_000
    line = logs.JsonLines().format(logging.makeLogRecord({"msg": "%s", "args": (text,)}))
    assert line.isascii() and line.isprintable()
    assert json.loads(line)["message"] == text[: logs.MAX_MESSAGE_CHARS]


@pytest.mark.slow
def test_a_service_logs_each_line_once_even_while_its_output_is_captured():
    script = """
import logging, os
from prism_resources import logs
logs.configure()
logs.configure()
os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
logging.getLogger("httpx").info("a URL, perhaps with a password")
logging.getLogger("dagster.daemon").error("which has a handler of its own")
with logs.about("abc"):
    logging.getLogger("prism_services.runs.steps").info("hello")
"""
    line = json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True).stderr)
    assert datetime.fromisoformat(line.pop("time")).tzname() == "UTC"
    assert line == {
        "level": "info",
        "logger": "prism_services.runs.steps",
        "message": "hello",
        "submission_id": "abc",
    }


def test_a_large_log_is_moved_aside_under_its_writer(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_FILE_BYTES", 10)
    path = tmp_path / "api.log"
    with path.open("ab", buffering=0) as writer:
        for line in (b"the first line\n", b"the second line\n", b"third\n"):
            writer.write(line)
            logs.rotate(path)
    kept = {each.name: each.read_bytes() for each in tmp_path.iterdir()}
    assert kept == {"api.log": b"third\n", "api.log.1": b"the second line\n"}
