"""A store keeps to its terms, and `prism switch` moves it to others."""

import json

import pytest

from prism_core.errors import OperatorFault
from prism_core.lifecycle import SlotState
from prism_services.foundations.rounds import current_round, observe_chain
from prism_services.foundations.rules import rule_in_force
from prism_services.foundations.terms import require_same_terms, terms_id, terms_of
from prism_services.operations.switch import switch
from prism_services.scoring.rescore import apply_rescoring, plan_rescoring
from tests.api.pages_data import add_measured, begin, measured
from tests.support import pipeline
from tests.support.rows import ALICE, add_row


@pytest.fixture
def champion(platform):
    require_same_terms(platform)
    begin(platform)
    id = add_measured(platform, ALICE, measured(60))
    assert pipeline.next_pay(platform).keys() == {ALICE}
    return id


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"netuid": 7}, "netuid is 7, and was 100"),
        (
            {"chain_endpoint": "wss://me:hunter2@node.invalid/key"},
            "chain is node.invalid, and was local",
        ),
        ({"eval_tier": "public"}, "tier is public, and was public_dev"),
        ({"train_flops_cap": 1e9}, "train_flops_cap is 1000000000.0"),
        ({"eval_g2_tasks": "piqa"}, "g2_tasks is"),
    ],
)
def test_other_terms_are_refused_with_the_command_that_moves(
    champion, make_platform, changes, told
):
    with pytest.raises(OperatorFault, match=f"{told}.*`prism switch`") as refused:
        require_same_terms(make_platform(**changes))
    assert "hunter2" not in str(refused.value)
    require_same_terms(make_platform(eval_timeout_s=5, emission_mode="top3", max_pods=3))


def test_a_live_store_from_before_terms_were_kept_does_not_start_as_dev(platform):
    with platform.store.write() as tx:
        add_row(tx, profile="live")
    with pytest.raises(OperatorFault, match="profile is dev, and was live"):
        require_same_terms(platform)


def test_a_store_with_no_entry_follows_all_but_the_network(platform, make_platform):
    require_same_terms(platform)
    require_same_terms(make_platform(train_flops_cap=1e9, scoring_mode="shadow"))
    with pytest.raises(OperatorFault, match="netuid"):
        require_same_terms(make_platform(netuid=7))


def test_the_rule_changes_only_with_all_the_scores(champion, make_platform):
    shadow = make_platform(scoring_mode="shadow")

    def in_force():
        with shadow.store.read() as tx:
            return rule_in_force(shadow.settings, tx).name

    with pytest.raises(OperatorFault, match=r"rule benchmarks.*name shadow.*`prism rescore`"):
        require_same_terms(shadow)
    assert in_force() == "benchmarks"
    apply_rescoring(shadow, plan_rescoring(shadow))
    require_same_terms(shadow)
    assert in_force() == "shadow"


def test_under_a_new_cap_scores_become_claims_and_slots_open(platform, champion, make_platform):
    with platform.store.write() as tx:
        old_terms = terms_id(platform, tx, terms_of(platform))
    moved = make_platform(train_flops_cap=1e9, scoring_mode="shadow")
    told = switch(moved, moved.chain, dry_run=True)
    assert len(told) == 3 and pipeline.row(moved, champion).is_verified
    assert switch(moved, moved.chain) == told and switch(moved, moved.chain) == []
    require_same_terms(moved)
    row = pipeline.row(moved, champion)
    assert (row.is_verified, row.sealed_loss, row.outcome.value) == (False, None, 333_333)
    assert "its verification" in row.waiting_for and pipeline.next_pay(moved) == {}
    assert pipeline.slot(moved, champion).state is SlotState.OPEN
    with moved.store.write() as tx:
        assert terms_id(moved, tx, terms_of(moved)) not in (old_terms, None)
        assert terms_id(platform, tx, terms_of(platform)) is None


def test_a_lower_epoch_is_a_fault_and_switching_keeps_the_old_leaves(
    platform, champion, make_platform
):
    platform.home.local_chain.unlink()
    moved = make_platform()
    moved.chain.register(ALICE)
    with pytest.raises(OperatorFault, match=r"at epoch 0, and the store has seen epoch 2.*switch"):
        observe_chain(moved, moved.chain)
    [told] = switch(moved, moved.chain)
    [kept] = (moved.home.root / "former-epochs").iterdir()
    assert str(kept) in told and ALICE in {
        row["miner_hotkey"] for row in json.loads(kept.read_text())["leaves"]
    }
    assert pipeline.next_pay(moved).keys() == {ALICE}
    assert current_round(moved.store).first_epoch == 0
