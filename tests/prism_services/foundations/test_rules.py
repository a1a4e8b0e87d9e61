import pytest

from prism_core.errors import OperatorFault, PrismError
from prism_services.foundations.battery import run_battery
from prism_services.foundations.packs import current_pack
from prism_services.foundations.rules import (
    anchors_in_use,
    check_rules,
    configured_rule,
    rule_named,
    rule_names,
)
from prism_services.scoring.anchors import activate, calibrate, preregister
from tests.support.anchors import declared_keys
from tests.support.references import (
    add_reference,
    add_set,
    add_variance,
    alter_sets,
    reference_metrics,
)


@pytest.fixture
def under(make_platform):
    """Calls a function under other settings. `live` is set afterwards, so it needs no chain."""

    def call(function, *, profile="live", **settings):
        platform = make_platform(**settings)
        platform.settings = platform.settings.model_copy(update={"profile": profile})
        with platform.store.read() as tx:
            return function(platform.settings if function is configured_rule else platform, tx)

    return call


def test_the_setting_comes_before_the_last_activation_and_that_before_v3(platform, under):
    def name(**settings):
        return under(configured_rule, profile="dev", **settings).name

    assert name(scoring_mode="composite") == "composite-v3"
    preregister(platform.store, add_set(platform))
    activate(platform.store, 4)
    assert name(scoring_mode="composite") == "composite-v4"
    assert name(scoring_mode="composite", anchor_version=0) == "composite-v0"
    assert (name(), name(scoring_mode="shadow")) == ("benchmarks", "shadow")


def test_every_set_gives_a_rule(platform):
    add_set(platform)
    with platform.store.read() as tx:
        assert rule_names(tx) == [
            "benchmarks",
            "shadow",
            "bits_per_byte",
            *(f"composite-v{n}" for n in range(5)),
        ]
        assert rule_named(tx, "composite-v4").anchors.status == "calibrated"
        with pytest.raises(PrismError, match="choose from benchmarks, shadow"):
            rule_named(tx, "composite-v5")


@pytest.mark.parametrize("function", [configured_rule, check_rules])
def test_live_scores_a_composite_only_on_a_set_preregistered_and_then_activated(
    platform, under, function
):
    def refused(cause, version=4):
        with pytest.raises(OperatorFault, match=cause):
            under(function, scoring_mode="composite", anchor_version=version)

    under(function)
    refused("v3 is a placeholder", version=None)
    refused("no anchor set v4")
    add_set(platform)
    refused("prism anchors preregister 4")
    preregister(platform.store, 4)
    refused("prism anchors activate 4")
    activate(platform.store, 4)
    under(function, scoring_mode="composite")
    alter_sets(platform, activated_at_ms=1)
    refused("not been activated since")
    alter_sets(platform, content=b"{}")
    refused("no longer has its hash")


def test_live_takes_sig_only_while_this_competitions_newest_clone_rate_is_low(platform, under):
    sig = {"emission_mode": "sig", "eval_tier": "private"}
    under(check_rules, profile="dev", **sig)
    add_variance(platform, 0.0, "prism-v1")
    with pytest.raises(OperatorFault, match="prism anchors replicate"):
        under(check_rules, **sig)
    add_variance(platform, 0.0475)
    under(check_rules, **sig)
    add_variance(platform, 0.05)
    with pytest.raises(OperatorFault, match=r"in 5\.0% of rounds"):
        under(check_rules, **sig)


def test_four_way_lambada_is_asked_under_any_set_that_scores_it(platform):
    def is_asked():
        pack = current_pack(platform)
        with platform.store.read() as tx:
            anchors = anchors_in_use(platform.settings, tx)
        return run_battery(platform.settings, pack, anchors).four_way_lambada

    assert not is_asked()
    v0_run = reference_metrics({key: {"value": 0.5} for key in declared_keys(0)})
    preregister(
        platform.store, calibrate(platform, [add_reference(platform, v0_run)], base=0).version
    )
    activate(platform.store, 4)
    assert is_asked()
