from pathlib import Path
from types import SimpleNamespace

import pytest
from pydantic import SecretStr

from prism_core.errors import PrismError
from prism_resources.platform import Platform
from prism_resources.settings import ALSO_FROM_FILE, Settings, load_settings, variable_name

FIELDS = Settings.model_fields
PATHS = [name for name, field in FIELDS.items() if field.annotation in (Path, Path | None)]


@pytest.mark.parametrize(("given", "folder"), [("x", "work"), ("~/x", "user")])
def test_every_path_is_resolved_once(tmp_path, monkeypatch, given, folder):
    for each in ("work", "user"):
        (tmp_path / each).mkdir()
        (tmp_path / each / "x").write_text("value")
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.chdir(tmp_path / "work")
    for name in PATHS:
        monkeypatch.setenv(variable_name(name), given)
    settings = load_settings()
    assert {getattr(settings, name) for name in PATHS} == {tmp_path / folder / "x"}


def test_a_relative_folder_stays_put_when_the_process_moves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = Settings(artifact_dir="parked")
    monkeypatch.chdir(tmp_path.parent)
    files = Platform(settings).home.run_files(SimpleNamespace(submission_id="a", id=1, pod_id="p"))
    assert files.checkpoint == tmp_path / "parked/a/run-1"
    assert files.evidence == tmp_path / ".prism/evidence/a/run-1"


def test_an_unknown_users_folder_is_refused(monkeypatch):
    monkeypatch.setenv("PRISM_HOME", "~no-such-user/prism")
    with pytest.raises(PrismError, match=r"^PRISM_HOME: .* not known$"):
        load_settings()


def test_no_secret_is_settable_by_value_alone():
    secrets = {name for name, field in FIELDS.items() if field.annotation == SecretStr | None}
    secrets |= {name for name in FIELDS if name.endswith(("_key", "_token", "_password"))}
    assert secrets - set(ALSO_FROM_FILE) == {"ssh_host_key"}  # which is public


@pytest.mark.parametrize("name", ALSO_FROM_FILE)
def test_a_url_comes_from_its_file_or_its_variable_but_not_both(tmp_path, monkeypatch, name):
    variable = variable_name(name)
    (tmp_path / "url").write_bytes(b"\xef\xbb\xbfhost=a password=hunter2\r\n")
    monkeypatch.setenv(f"{variable}_FILE", str(tmp_path / "url"))
    value = getattr(load_settings(), name)
    assert value in ("host=a password=hunter2", SecretStr("host=a password=hunter2"))
    monkeypatch.setenv(variable, "hunter2")
    with pytest.raises(PrismError, match=f"^{variable}: set this or {variable}_FILE, not both$"):
        load_settings()


@pytest.mark.parametrize("content", [None, b"", b"hunter2\nmore", b"hunter2\xff"])
def test_a_bad_file_is_named_and_never_quoted(tmp_path, monkeypatch, content):
    if content is not None:
        (tmp_path / "url").write_bytes(content)
    monkeypatch.setenv("BASE_DATABASE_URL_FILE", str(tmp_path / "url"))
    with pytest.raises(PrismError, match=f"^BASE_DATABASE_URL: .*{tmp_path}/url") as caught:
        load_settings()
    assert "hunter2" not in str(caught.value)
