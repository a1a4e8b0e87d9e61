import tempfile
from pathlib import Path

import pytest

from prism_resources.deployment import Deployment
from prism_resources.settings import Settings
from prism_services.operations.readiness import blockers, risks
from tests.support.pods import PAYER

URL = "postgresql://prism:hunter2@127.0.0.1/prism"


@pytest.fixture
def sound():
    """Settings with no risk, in a folder that every user may enter."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        (secret := folder / "secret").write_text(URL)
        secret.chmod(0o640)
        yield {
            "profile": "live",
            "home": folder / "home",
            "eval_tier": "private",
            "gateway_endpoint": "http://127.0.0.1:9",
            "gateway_register_url": "http://127.0.0.1:9/register",
            "public_url": "http://127.0.0.1:8092",
            "trusted_proxies": "127.0.0.1",
            **dict.fromkeys(
                ("database_url_file", "openrouter_api_key_file", "admin_tokens_file"), secret
            ),
        }


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"database_url_file": None}, "SQLite"),
        ({"database_url_file": None, "database_url": URL}, "use BASE_DATABASE_URL_FILE"),
        ({"celery_broker_url": "redis://:hunter2@127.0.0.1"}, "use PRISM_CELERY_BROKER_URL_FILE"),
        ({"gateway_register_url": None}, "register by hand"),
        ({"trusted_proxies": "0.0.0.0/0"}, "trusts every address"),
    ],
)
def test_each_risk_is_named_alone(sound, change, said):
    (risk,) = risks(Settings(**sound | change))
    assert said in risk and "hunter2" not in risk


def test_a_secret_is_at_risk_only_if_any_user_can_reach_and_read_it(sound):
    secret, settings = sound["admin_tokens_file"], Settings(**sound)
    assert not list(risks(settings))
    secret.chmod(0o644)
    assert ["chmod" in risk for risk in risks(settings)] == [True] * 3
    secret.parent.chmod(0o700)
    assert not list(risks(settings))


@pytest.mark.slow
def test_an_unset_variable_hides_no_other_lack_and_makes_no_stand_in(tmp_path):
    files = ("challenge_sk_file", "lium_api_key_file", "admin_tokens_file")
    absent = {name: tmp_path / name for name in files}
    found = list(blockers(Settings(home=tmp_path, profile="live", **absent)))
    assert "Set BASE_CHAIN_ENDPOINT." in found
    assert [sum(name in each for each in found) for name in files] == [1, 1, 1]
    assert not [*tmp_path.glob("*.key"), *tmp_path.glob("pins"), *tmp_path.glob("corpus")]


@pytest.mark.slow
def test_a_vault_key_that_opens_no_seal_is_a_blocker(tmp_path):
    settings = Settings(home=tmp_path / "home", payer_vault_key_file=tmp_path / "key")
    (tmp_path / "key").write_text("11" * 32)
    Deployment(settings).vault.put("an-id", PAYER)
    assert not any("another key" in each for each in blockers(settings))
    (tmp_path / "key").write_text("22" * 32)
    assert any("sealed with another key" in each for each in blockers(settings))
