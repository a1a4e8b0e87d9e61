"""Scoring and rescoring, on stored rows."""

import json
from types import SimpleNamespace

import dagster as dg
import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from prism_assets.definitions import defs
from prism_assets.defs.rescoring import rules
from prism_assets.resources import resources_of
from prism_assets.runtime.instance import QUIET
from prism_cli.main import app
from prism_core.errors import PrismError
from prism_core.lifecycle import SlotState, Status
from prism_core.outcome import NoScore, Reason, Score
from prism_core.review import Finding, Verdict
from prism_resources import settings as settings_module
from prism_resources.store import Store, schema
from prism_resources.store.exports import SOURCES
from prism_services.emission.leaves import compose_leaves, deliver_leaves
from prism_services.foundations.rounds import observe_chain
from prism_services.scoring import score
from prism_services.scoring.rescore import apply_rescoring, plan_rescoring
from prism_services.scoring.rescore_report import RescoreReport
from tests.api.client import Client
from tests.support.pipeline import latest_run, row, slot
from tests.support.rescoring import add_reviewed, offline, run_metrics
from tests.support.rows import ALICE, BOB, CAROL, store_metrics

NO_SCORE = NoScore(Reason.CHALLENGE_INTERNAL)
CHEAT = Verdict.against([Finding("not_live", "It did not run.")], reviewer="test")


@pytest.fixture
def registered(monkeypatch):
    """The submissions whose architecture was registered. These rows have no real patch."""
    ids = []
    monkeypatch.setattr(score, "register_architecture", lambda _, id, __: ids.append(id))
    monkeypatch.setattr(score, "architecture_of", lambda *_: None)
    return ids


@pytest.fixture
def field(platform, registered):
    return enter(platform)


@pytest.fixture
def shadow(make_platform):
    return offline(make_platform(scoring_mode="shadow"))


def enter(platform):
    """Alice has the better accuracy, and Bob the better loss."""
    for hotkey in (ALICE, BOB):
        platform.chain.register(hotkey)
    platform.chain.advance()
    observe_chain(platform, platform.chain)
    return SimpleNamespace(
        alice=scored(platform, ALICE, run_metrics(0.8, 3.0)),
        bob=scored(platform, BOB, run_metrics(0.6, 1.0, checked=True)),
    )


def scored(platform, *arguments, **changes):
    return score.score(platform, add_reviewed(platform, *arguments, **changes)).id


def table(platform, query=SOURCES["scores"].query):
    with platform.store.read() as tx:
        return tx.connection.execute(query).all()


def rescore(platform, *arguments, **options):
    plan = plan_rescoring(platform, *arguments, **options)
    apply_rescoring(platform, plan)
    return RescoreReport.of(plan, platform.settings)


def regrade(platform, submission_id, metrics):
    run = latest_run(platform, submission_id)
    with platform.store.write() as tx:
        store_metrics(tx, run.id, metrics)


def moves(report):
    return [
        (m.submission_id, m.old_score, m.new_score, m.old_rank, m.new_rank) for m in report.moves
    ]


def test_only_a_clean_positive_score_registers_its_architecture(platform, field, registered):
    scored(platform, CAROL, run_metrics(0.0, 1.0))
    scored(platform, CAROL, run_metrics(0.9, 1.0), CHEAT)
    assert registered == [field.alice, field.bob]


def test_a_run_that_cannot_be_scored_is_our_fault(make_platform, field):
    strict = make_platform(eval_require_private=True)
    failed = row(strict, scored(strict, CAROL, run_metrics(0.9, 1.0)))
    assert (failed.status, failed.outcome) == (Status.FAILED, NO_SCORE)
    assert "contamination" in failed.error_detail
    assert slot(strict, failed.id).state is SlotState.OPEN


def test_a_composite_is_stored_and_served(make_platform, field):
    platform = make_platform(scoring_mode="composite", anchor_version=2)
    carol = scored(platform, CAROL, run_metrics(0.9, 1.0))
    served = {
        id: Client(platform).get(f"/v1/submissions/{id}").json()["submission"]["eval"]
        for id in (field.alice, carol)
    }
    assert served[field.alice] is None
    expected = {
        "status": "ineligible",
        "anchor_version": 2,
        "scoring_mode": "composite",
        "eval_tier": "public_dev",
    }
    assert served[carol].items() > expected.items()
    platform.lake.write("scores", (each._asdict() for each in table(platform)))
    versions = platform.lake.query("select anchor_version from scores").column(0).to_pylist()
    assert versions == [None, None, 2]


def test_a_plan_shows_who_moves_and_writes_nothing(field, shadow):
    before = table(shadow)
    report = RescoreReport.of(plan_rescoring(shadow), shadow.settings)
    assert moves(report) == [
        (field.bob, 600_000, 500_000, 2, 1),
        (field.alice, 800_000, 250_000, 1, 2),
    ]
    assert f"changes from {field.alice[:12]} to {field.bob[:12]}" in report.summary
    assert (report.can_apply, report.notes, table(shadow)) == (True, [], before)


def test_only_registered_payable_rows_rank(platform, field, shadow):
    departed = scored(platform, CAROL, run_metrics(1.0, 0.0))
    unattested = scored(platform, ALICE, run_metrics(1.0, 0.25, attested=False))
    report = rescore(shadow)
    assert (report.old_champion, report.new_champion) == (field.alice, field.bob)
    assert moves(report)[2:] == [(unattested, 1_000_000, 800_000, None, None)]
    assert report.changed == 4
    assert row(platform, departed).outcome == Score(1_000_000)


def test_applying_keeps_history_and_closed_epochs(platform, field, shadow):
    with platform.store.write() as tx:
        labels = {**row(platform, field.alice).labels.model_dump(), "verified": True}
        tx.connection.execute(schema.scores.update().values(labels=labels, sealed_loss=1.0))
    compose_leaves(platform, 1)
    assert deliver_leaves(platform, platform.gateway, 1).seal.weights == {1: 1.0}
    platform.chain.advance()
    observe_chain(platform, platform.chain)
    leaves = table(platform, schema.leaves.select())
    rescore(shadow)
    history = [(s.score, s.scoring_mode, s.is_current, s.emitted_epoch) for s in table(platform)]
    assert history[:2] == [(800_000, "benchmarks", False, 1), (600_000, "benchmarks", False, 1)]
    assert sorted(history[2:]) == [(250_000, "shadow", True, None), (500_000, "shadow", True, None)]
    assert table(platform, schema.leaves.select()) == leaves
    compose_leaves(platform, 2)
    assert deliver_leaves(platform, platform.gateway, 2).seal.weights == {2: 1.0}
    assert table(platform, schema.leaves.select().where(schema.leaves.c.epoch == 1)) == leaves


@pytest.mark.parametrize("mode", ["shadow", "composite"])
def test_a_second_rescoring_changes_nothing(make_platform, field, mode):
    platform = offline(make_platform(scoring_mode=mode))
    assert rescore(platform).changed == 2
    before = table(platform)
    assert (rescore(platform).changed, table(platform)) == (0, before)


def test_another_rule_is_only_a_preview(platform, field):
    plan = plan_rescoring(platform, "composite-v3")
    report = RescoreReport.of(plan, platform.settings)
    assert (report.can_apply, report.new_champion) == (False, None)
    assert "only a preview" in report.summary
    assert "missing_metric" in report.moves[0].why
    with pytest.raises(PrismError, match="scored under benchmarks"):
        apply_rescoring(platform, plan)


def test_one_row_is_rescored_only_within_one_scale(platform, field, shadow):
    with pytest.raises(PrismError, match=r"1 payable score.* on another scale than shadow"):
        rescore(shadow, only=field.bob)
    regrade(platform, field.alice, run_metrics(0.1, 3.0))
    regrade(platform, field.bob, run_metrics(0.9, 1.0))
    assert moves(rescore(platform, only=field.bob)) == [
        (field.bob, 600_000, 900_000, 2, 1),
        (field.alice, 800_000, 800_000, 1, 2),
    ]
    assert row(platform, field.alice).outcome == Score(800_000)


@pytest.mark.parametrize("stamps", [{"profile": "live"}, {"competition_id": "earlier"}], ids=str)
def test_rows_of_others_are_never_rescored(platform, field, shadow, stamps):
    other = scored(platform, ALICE, run_metrics(0.9, 1.0), **stamps)
    assert rescore(shadow).runs == 2
    assert row(platform, other).outcome == Score(900_000)
    with pytest.raises(PrismError, match="rescores only its own"):
        plan_rescoring(shadow, only=other)


def test_a_cheat_stays_at_zero_and_a_run_in_progress_is_left_alone(platform, field, shadow):
    cheat = scored(platform, CAROL, run_metrics(0.9, 1.0), CHEAT)
    waiting = add_reviewed(platform, "d4" * 32, run_metrics(0.9, 1.0))
    rescore(shadow)
    assert (row(platform, cheat).outcome, row(platform, waiting).outcome) == (Score(0), None)
    assert slot(platform, cheat).state is SlotState.REJECTED
    with pytest.raises(PrismError, match="no measured, scored run: it is scoring"):
        plan_rescoring(shadow, only=waiting)


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda platform, field, shadow: regrade(platform, field.bob, run_metrics(0.7, 1.0)),
        lambda platform, field, shadow: rescore(shadow),
        lambda platform, field, shadow: scored(platform, CAROL, run_metrics(0.9, 1.0)),
    ],
    ids=["regraded", "rescored", "scored under the old rule"],
)
def test_an_overtaken_plan_writes_nothing(platform, field, shadow, meanwhile):
    plan = plan_rescoring(shadow)
    meanwhile(platform, field, shadow)
    before = table(platform)
    with pytest.raises(PrismError, match="nothing was rescored"):
        apply_rescoring(shadow, plan)
    assert table(platform) == before


def test_losing_a_score_opens_the_slot_until_it_comes_back(platform, make_platform, field):
    report = rescore(make_platform(emission_mode="sig"))
    assert "paired test" in report.summary
    lost = row(platform, field.alice)
    assert (lost.outcome, slot(platform, lost.id).state) == (NO_SCORE, SlotState.OPEN)
    assert lost.error_detail == report.moves[-1].why
    assert "contamination" in lost.error_detail
    rescore(platform)
    back = row(platform, field.alice)
    assert (back.outcome, back.error_detail) == (Score(800_000), None)
    assert slot(platform, back.id).state is SlotState.REGISTERED


def test_the_queries_run_on_either_store(platform, shadow, registered, database_url):
    platform.store = shadow.store = Store(database_url)
    field = enter(platform)
    run = latest_run(platform, field.alice)
    with platform.store.write() as tx:
        tx.runs.update(run.id, pack_digest="d" * 64)
        tx.corrections.add("d" * 64, [])
        assert tx.corrections.to_regrade() == [field.alice]
        graded = {
            **tx.runs.metrics_json(run.id),
            "corrections_id": tx.corrections.in_force("d" * 64),
        }
        store_metrics(tx, run.id, graded)
        assert tx.corrections.to_regrade() == []
    assert rescore(shadow).new_champion == field.bob
    assert table(platform, sa.select(sa.func.count()).select_from(schema.outbox)) == [(4,)]


def test_the_command(field, shadow, monkeypatch):
    monkeypatch.setattr(settings_module, "load_settings", lambda: shadow.settings)

    def prism(*arguments):
        return CliRunner().invoke(app, ["rescore", *arguments], catch_exceptions=False).stdout

    before = table(shadow)
    assert "Nothing was written" in prism("--dry-run")
    assert "only a preview" in prism("--rule", "benchmarks")
    assert "cannot be applied" in prism("--dry-run", "--id", field.bob)
    with pytest.raises(PrismError, match="there is no rule 'best'"):
        prism("--rule", "best")
    assert table(shadow) == before
    done = json.loads(prism("--json"))
    assert (done["applied"], done["champion_changes"], done["changed"]) == (True, True, 2)
    assert row(shadow, field.bob).outcome == Score(500_000)


@pytest.mark.slow
def test_a_backfill_of_every_rule_applies_the_configured_one(field, shadow):
    def materialise(rule, **config):
        result = defs.resolve_job_def("rescore").execute_in_process(
            run_config={**QUIET, "ops": {"rescoring": {"config": config}}},
            instance=instance,
            partition_key=rule,
            resources=resources_of(shadow),
        )
        [shown] = result.asset_materializations_for_node("rescoring")
        return {name: entry.value for name, entry in shown.metadata.items()}

    def tick():
        return rules(dg.build_sensor_context(instance=instance), deployment=shadow)

    with dg.DagsterInstance.ephemeral() as instance:
        [request] = tick().dynamic_partitions_requests
        names = request.partition_keys
        assert names == [
            "benchmarks",
            "shadow",
            "bits_per_byte",
            *(f"composite-v{n}" for n in range(4)),
        ]
        instance.add_dynamic_partitions(request.partitions_def_name, names)
        assert tick().skip_reason

        preview = materialise("shadow", dry_run=True)
        assert (preview["applied"], preview["champion_changes"]) == (False, True)
        assert "scores would change" in preview["summary"]
        assert preview["summary"].endswith("Nothing was written.")
        assert [record.data["new score"] for record in preview["moves"].records] == [
            500_000,
            250_000,
        ]
        assert len(table(shadow)) == 2
        assert [name for name in names if materialise(name)["applied"]] == ["shadow"]
    assert [each.scoring_mode for each in table(shadow) if each.is_current] == ["shadow"] * 2
