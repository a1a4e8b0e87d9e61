"""No container runs here, so these hold the files in deploy/ to the code and to one another."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import psutil
import pytest
import typer
import yaml

from prism_cli.main import app
from prism_resources.deployment import lacking_for_live
from prism_resources.settings import Settings, load_settings, variable_name
from prism_services.operations.health import LIMITS_S
from prism_services.operations.readiness import risks
from tests.conftest import ROOT, skip_outside_ci

DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
SYSTEMD_UNIT = (DEPLOY / "prism.service").read_text()
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
VALUES = yaml.safe_load((DEPLOY / "kubernetes/values.yaml").read_text())
MANIFESTS = list(yaml.safe_load_all((DEPLOY / "kubernetes/prism.yaml").read_text()))
API_POD = next(m for m in MANIFESTS if m["kind"] == "Deployment")["spec"]["template"]["spec"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SECRETS = "/run/secrets/prism"


def test_every_variable_is_a_setting():
    files = [*DEPLOY.glob("*.yaml"), *DEPLOY.glob("kubernetes/*")]
    files += [ROOT / f"docs/{page}.md" for page in ("deploy", "operators", "runbook")]
    files += [DEPLOY / name for name in ("Dockerfile", "prism.env.example", "stage")]
    named = set(re.findall(r"\b(?:PRISM|BASE)_[A-Z0-9_]+", "".join(f.read_text() for f in files)))
    assert len(named) > 20
    assert named <= {variable_name(name) for name in Settings.model_fields}


def test_the_runbook_has_an_entry_for_each_alert_and_each_duty_with_its_limit():
    runbook = (ROOT / "docs/runbook.md").read_text()
    groups = yaml.safe_load((DEPLOY / "alerts.yaml").read_text())["groups"]
    alerts = {rule["alert"] for group in groups for rule in group["rules"]}
    assert set(re.findall(r"^### (Prism\w+)$", runbook, re.MULTILINE)) == alerts

    entries = re.findall(r"^- \*\*`(\w+)`\*\* \((\d+) (minute|hour)", runbook, re.MULTILINE)
    limits_s = {duty: int(n) * {"minute": 60, "hour": 3600}[unit] for duty, n, unit in entries}
    sensors_s = 60 * int(re.search(r"a duty too, with a limit of (\d+) minutes", runbook)[1])
    limits_s |= dict.fromkeys(re.findall(r"\| `(sensor\.\w+)` \|", runbook), sensors_s)
    assert limits_s == LIMITS_S


@pytest.mark.parametrize(
    "command",
    [
        json.loads(re.search("^CMD (.*)", DOCKERFILE, re.MULTILINE)[1]),
        COMPOSE["services"]["prism"]["command"],
        COMPOSE["services"]["worker"]["command"],
        API_POD["containers"][0]["args"],
        re.search("ExecStart=/opt/prism/bin/(.*)", SYSTEMD_UNIT)[1].split(),
    ],
    ids=" ".join,
)
def test_a_command_exists_and_takes_its_options(command):
    program, name, *arguments = command
    assert program in PROJECT["project"]["scripts"]
    parsed = typer.main.get_command(app).commands[name].make_context(name, arguments)
    assert parsed.params.get("port", 8092) == 8092


def test_the_image_gets_every_package_and_real_extras_and_is_not_root():
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    let_in = {line[1:] for line in lines if line.startswith("!")}
    setup = PROJECT["tool"]["setuptools"]
    packages = {setup["package-dir"].get(name, name) for name in setup["packages"]}
    copied = set(re.findall(r"^COPY (\S+)", DOCKERFILE, re.MULTILINE))
    assert "*" in lines and let_in == packages | copied | {"pyproject.toml", "README.md"}
    extras = re.search(r"/src\[(.*)\]", DOCKERFILE)[1].split(",")
    assert set(extras) <= set(PROJECT["project"]["optional-dependencies"])
    user = API_POD["securityContext"]["runAsUser"]
    assert user and re.findall(r"^USER (\d+)", DOCKERFILE, re.MULTILINE) == [str(user)]


def test_only_the_api_is_published():
    services = [*COMPOSE["services"].values()]
    services += yaml.safe_load((DEPLOY / "compose.jail.yaml").read_text())["services"].values()
    assert [port for each in services for port in each.get("ports", [])] == ["8092:8092"]
    assert not any("network_mode" in each for each in services)
    assert VALUES["dagsterWebserver"]["service"]["type"] == "ClusterIP"
    assert not VALUES["ingress"]["enabled"]
    policies = [each["spec"] for each in MANIFESTS if each["kind"] == "NetworkPolicy"]
    assert {} in [policy["podSelector"] for policy in policies]
    for rule in (rule for policy in policies for rule in policy["ingress"]):
        assert rule in ({"from": [{"podSelector": {}}]}, {"ports": [{"port": 8092}]})


def test_the_example_with_fresh_secrets_lacks_no_setting(tmp_path, monkeypatch):
    def make():
        subprocess.run([DEPLOY / "make-secrets", tmp_path], check=True)
        return {path.name: path.read_text().strip() for path in tmp_path.iterdir()}

    made = make()
    assert make() == made
    assert {each["file"].split("/")[-1] for each in COMPOSE["secrets"].values()} <= set(made)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o400}
    example = (DEPLOY / "prism.env.example").read_text().replace(SECRETS, str(tmp_path))
    for name, value in re.findall(r"^#?([A-Z_]+)=(.*)", example, re.MULTILINE):
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PRISM_HOME", str(tmp_path / "home"))
    settings = load_settings()
    assert made["postgres_password"] in settings.database_url.get_secret_value()
    assert settings.profile == "live" and not lacking_for_live(settings)
    assert list(risks(settings)) == []


def snake_cased(section):
    return {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in section.items()}


def test_the_chart_schedules_as_prism_up_does_on_the_apis_home():
    ours = yaml.safe_load((ROOT / "prism_assets/runtime/dagster.yaml").read_text())
    daemon, (code,) = VALUES["dagsterDaemon"], VALUES["dagster-user-deployments"]["deployments"]
    queue = daemon["runCoordinator"]["config"]["queuedRunCoordinator"]
    assert snake_cased(queue) == ours["run_coordinator"]["config"]
    assert snake_cased(VALUES["concurrency"]["runs"]) == ours["concurrency"]["runs"]
    assert snake_cased(VALUES["concurrency"]["pools"]) == ours["concurrency"]["pools"]
    assert snake_cased(VALUES["pythonLogs"]) == ours["python_logs"]
    launcher = VALUES["runLauncher"]["config"]["customRunLauncher"]
    assert launcher == {"config": {}, **ours["run_launcher"]}
    assert (ROOT / code["dagsterApiGrpcArgs"][1].replace(".", "/")).with_suffix(".py").exists()
    for pod in (daemon, code):
        assert pod["volumes"] == API_POD["volumes"]
        assert pod["volumeMounts"] == API_POD["containers"][0]["volumeMounts"]
        assert "{repository}:{tag}".format(**pod["image"]) == API_POD["containers"][0]["image"]


@pytest.mark.slow
def test_the_charts_command_for_the_daemon_runs_under_a_reaper_and_logs_json(tmp_path):
    if not shutil.which("tini"):
        skip_outside_ci("needs tini; install the package tini")
    assert "COPY deploy/dagster-daemon /opt/venv/bin/dagster-daemon" in DOCKERFILE
    (tmp_path / "dagster.yaml").write_text("telemetry: {enabled: false}")
    path = f"{DEPLOY}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "DAGSTER_HOME": str(tmp_path), "PRISM_HOME": str(tmp_path)}
    command = ["bash", "-c", "dagster-daemon run --empty-workspace"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=env, cwd=tmp_path, **streams) as daemon:
        try:
            assert "daemons" in str(json.loads(daemon.stdout.readline()))
            assert psutil.Process(daemon.pid).name() == "tini"
        finally:
            daemon.terminate()
            daemon.communicate()
    assert daemon.returncode == 0


def test_a_pods_start_says_that_it_is_ready_once_the_key_is_in_place():
    script = (DEPLOY / "pod.Dockerfile").read_text()
    steps = (
        "authorized_keys",
        "ssh-keygen -A",
        "touch /root/container_ready",
        "exec /usr/sbin/sshd",
    )
    assert list(map(script.index, steps)) == sorted(map(script.index, steps))
