import re

import pytest

from prism_core.errors import OperatorFault, PrismError
from prism_core.recipe import DEV
from prism_resources.platform import Platform
from prism_resources.settings import Settings, load_settings, unknown_variables, variable_name
from prism_resources.settings_page import settings_page
from tests.conftest import ROOT

TEST_KNOBS = [variable_name(name) for name in Settings.model_fields if name.startswith("test_")]


@pytest.fixture
def load(monkeypatch):
    def load(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return load_settings()

    return load


def test_an_empty_variable_means_the_default(load):
    settings = load(PRISM_PROFILE="", PRISM_INTAKE_AUTH="")
    assert (settings.recipe, settings.intake_auth, settings.tier) == (DEV, "signed", "public_dev")


def test_overrides_reach_the_recipe_and_its_digest(load):
    recipe = load(PRISM_SEQ_LEN="64", PRISM_TEST_TRAIN_MINUTES="30").recipe
    assert (recipe.seq_len, recipe.train_hours_cap) == (64, 0.5)
    assert recipe.digest != DEV.digest


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PRISM_PROFILE", "prod"),
        ("PRISM_MAX_PODS", "0"),
        ("PRISM_TRAIN_FLOPS_CAP", "inf"),
        ("PRISM_SIGNATURE_MAX_AGE_S", "1e9"),
        ("BASE_NETUID", "many"),
    ],
)
def test_a_bad_value_gets_one_line_that_names_its_variable(load, name, value):
    with pytest.raises(PrismError, match=rf"\A{name}: [^\n]+\Z"):
        load(**{name: value})


def test_the_database_password_is_never_shown(load):
    settings = load(BASE_DATABASE_URL="postgresql://prism:hunter2@127.0.0.1/prism")
    assert "hunter2" in settings.database_url.get_secret_value()
    assert "hunter2" not in repr(settings) + settings.model_dump_json()


@pytest.mark.parametrize("name", [*TEST_KNOBS, "PRISM_SOURCE_SCREENS"])
def test_live_refuses_a_test_knob(load, name):
    value = {"PRISM_TEST_ARCH": "{}", "PRISM_SOURCE_SCREENS": "0"}.get(name, "1")
    with pytest.raises(PrismError, match=f"^{name} is for the dev profile only$"):
        load(PRISM_PROFILE="live", **{name: value})


def safe_for_live(folder):
    files = ("automodel_pin_dir", "dataset_path", "challenge_sk_file", "openrouter_api_key_file")
    return dict.fromkeys((*files, "payer_vault_key_file", "home"), folder) | {
        "profile": "live",
        "chain_endpoint": "ws://127.0.0.1",
        "gateway_endpoint": "dry-run",
        "compute": "lium",
        "audit_compute": "ssh",
        "ssh_target": "prism@127.0.0.1",
        "ssh_host_key": "ssh-ed25519 AAAA",
    }


@pytest.mark.parametrize(
    "lacking", sorted(safe_for_live("").keys() - {"home", "profile", "ssh_target"})
)
def test_live_does_not_start_without(tmp_path, lacking):
    settings = safe_for_live(tmp_path)
    assert Platform(Settings(**settings)).settings.tier == "private"
    del settings[lacking]
    with pytest.raises(OperatorFault, match=f"set {variable_name(lacking)}$"):
        Platform(Settings(**settings))


def test_live_runs_miners_code_here_only_if_that_is_spelt_out(tmp_path):
    settings = safe_for_live(tmp_path) | {"compute": "local", "audit_compute": None}
    assert Platform(Settings(**settings)).settings.audit_backend == "local"


def test_live_takes_no_public_tier(load):
    with pytest.raises(PrismError, match="private tier"):
        load(PRISM_PROFILE="live", PRISM_EVAL_TIER="public")


def test_live_may_leave_out_only_the_groups_that_pay_does_not_depend_on(load):
    live = {"PRISM_PROFILE": "live", "PRISM_EVAL_GROUPS": "g2,g5"}
    assert load(**live).eval_groups == ("g2", "g5")
    with pytest.raises(PrismError, match="leaves out g1, g3, g4, g6, g7, g8,"):
        load(**live, PRISM_SCORING_MODE="composite")
    with pytest.raises(PrismError, match="leaves out g1,"):
        load(**live, PRISM_SCORING_MODE="benchmarks", PRISM_EMISSION_MODE="sig")


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("PRISM_PROFIL", "PRISM_PROFILE"),
        ("PRSIM_PROFILE", "PRISM_PROFILE"),
        ("PRISM_PROFILE ", "PRISM_PROFILE"),
        ("PRISM_NETUID", "BASE_NETUID"),
        ("BASE_NET_UID", "BASE_NETUID"),
        ("PRISM_AUDIT_COMPUTER", "PRISM_AUDIT_COMPUTE"),
    ],
)
def test_a_variable_that_is_nearly_ours_is_refused_by_name(load, name, meant):
    with pytest.raises(PrismError, match=f"^{name} is not a PRISM setting. Did you mean {meant}"):
        load(**{name: "live"})


def test_variables_of_kubernetes_and_of_the_existing_service_are_only_listed(load, shared):
    in_spec = set(
        re.findall(r"\b(?:PRISM|BASE)_[A-Z0-9_]*[A-Z0-9]\b", (shared / "spec.txt").read_text())
    )
    others = {"PRISM_PORT", "PRISM_SERVICE_HOST", "PRISM_PORT_8092_TCP"}
    others |= in_spec - set(map(variable_name, Settings.model_fields))
    load(**dict.fromkeys(others, "1"))
    assert unknown_variables() == sorted(others)


def test_stray_white_space_changes_no_value(load, tmp_path):
    settings = load(
        PRISM_PROFILE=" live\r\n",
        PRISM_HOME=f"{tmp_path} ",
        BASE_CHALLENGE_GATEWAY_ENDPOINT="dry-run\t",
        BASE_NETUID=" 7 ",
        PRISM_COMPUTE=" ",
    )
    assert (settings.profile, settings.home, settings.netuid) == ("live", tmp_path, 7)
    assert settings.gateway_endpoint == "dry-run" and "compute" not in settings.model_fields_set


def test_live_refuses_the_dev_corpus(tmp_path, dev_corpus):
    platform = Platform(Settings(**safe_for_live(tmp_path) | {"dataset_path": dev_corpus}))
    with pytest.raises(OperatorFault, match="not the recipe's corpus"):
        _ = platform.corpus


def test_the_settings_page_is_up_to_date():
    assert (ROOT / "docs/settings.md").read_text() == settings_page()
