import pytest

from prism_core.errors import OperatorFault, PrismError
from prism_core.recipe import DEV
from prism_resources.platform import Platform
from prism_resources.settings import Settings, load_settings, variable_name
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


@pytest.mark.parametrize(
    "lacking", ["automodel_pin_dir", "dataset_path", "challenge_sk_file", "chain_endpoint"]
)
def test_live_refuses_a_stand_in(tmp_path, lacking):
    paths = dict.fromkeys(["automodel_pin_dir", "dataset_path", "challenge_sk_file"], tmp_path)
    paths["chain_endpoint"] = "ws://127.0.0.1"
    with pytest.raises(OperatorFault, match=f"set {variable_name(lacking)}$"):
        Platform(Settings(profile="live", home=tmp_path, **{**paths, lacking: None}))


def test_live_refuses_the_dev_corpus(tmp_path, dev_corpus):
    paths = {"automodel_pin_dir": tmp_path, "challenge_sk_file": tmp_path, "home": tmp_path}
    paths["chain_endpoint"] = "ws://127.0.0.1"
    platform = Platform(Settings(profile="live", dataset_path=dev_corpus, **paths))
    with pytest.raises(OperatorFault, match="not the recipe's corpus"):
        _ = platform.corpus


def test_the_settings_page_is_up_to_date():
    assert (ROOT / "docs/settings.md").read_text() == settings_page()
