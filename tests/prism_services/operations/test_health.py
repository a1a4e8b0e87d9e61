"""A duty that stops is seen in the metrics, the status and the doctor's list."""

import contextlib
import math
import os
import shutil
import subprocess
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from prism_core.errors import OperatorFault
from prism_services.foundations.rounds import polled_epoch
from prism_services.operations import health, readiness
from tests.api.client import Client
from tests.conftest import ROOT, skip_outside_ci


def age(platform, duty, seconds):
    os.utime(platform.home.duties / duty, (time.time() - seconds,) * 2)


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [3 * 3600, -3 * 3600], ids=["stopped", "clock set back"])
def test_a_duty_that_is_overdue_shows_everywhere(platform, seconds):
    for duty in ("seal", "chain"):
        platform.duties.done(duty)
    age(platform, "seal", seconds)
    client = Client(platform)
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    ages = {duty: samples["prism_duty_age_seconds", duty] for duty in health.LIMITS_S}
    assert ages["chain"] < samples["prism_duty_limit_seconds", "chain"]
    assert samples["prism_duty_limit_seconds", "seal"] < ages["seal"] < ages["lake"] == math.inf
    shown = client.get("/v1/status").json()["health"]
    assert shown["duties"]["seal"]["age_s"] == pytest.approx(3 * 3600, abs=60)
    assert shown["free_disk_bytes"] == pytest.approx(samples["prism_free_disk_bytes",], rel=0.2)
    overdue = [text for text in readiness.risks(platform.settings) if "duty" in text]
    assert overdue == ["The duty `seal` has not succeeded for 180 minutes."]


@pytest.mark.slow
def test_every_sensor_is_a_duty():
    from prism_assets.definitions import defs

    assert sorted(sensor.name for sensor in defs.sensors) == list(health.SENSORS)


def test_a_real_chain_is_asked_once_a_minute_and_ever_less_while_it_fails(make_platform):
    class Chain:
        asked, fails = 0, False

        def epoch(self):
            self.asked += 1
            if self.fails:
                raise OperatorFault("429")
            return 7

    def asks_after(since_try_s, since_success_s):
        age(platform, "chain.tried", since_try_s)
        age(platform, "chain", since_success_s)
        before = chain.asked
        with contextlib.suppress(OperatorFault):
            polled_epoch(platform, chain)
        return chain.asked > before

    platform, chain = make_platform(chain_endpoint="ws://127.0.0.1:9"), Chain()
    assert [polled_epoch(platform, chain) for _ in range(2)] == [7, None]
    assert (asks_after(50, 50), asks_after(70, 70)) == (False, True)
    chain.fails = True
    assert (asks_after(200, 440), asks_after(250, 490)) == (False, True)
    assert (asks_after(590, 9000), asks_after(610, 9000)) == (False, True)


def test_the_alerts_fire_when_they_should():
    if not shutil.which("promtool"):
        skip_outside_ci("needs promtool; run scripts/system-packages promtool")
    command = ["promtool", "test", "rules", "alerts_test.yaml"]
    done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"< {health.LOW_DISK_BYTES // 10**9}e9" in (ROOT / "deploy/alerts.yaml").read_text()
