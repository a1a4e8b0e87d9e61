"""Work in chunks stores what the same work stores whole. All of it runs in this process."""

import json
import sys
from types import SimpleNamespace

import dagster as dg
import pytest

from prism_assets.definitions import defs
from prism_assets.executor import TERMS_TAG, here_or_on_workers
from prism_assets.resources import resources_of
from prism_assets.runtime.instance import QUIET
from prism_core.errors import OperatorFault, PrismError
from prism_services.grading.chunks import ChunkResults
from prism_services.grading.regrade import apply_regrading, regrade_chunk, to_regrade
from prism_services.scoring.rescore import (
    apply_rescoring,
    plan_of_chunks,
    plan_rescoring,
    rescore_chunk,
    to_rescore,
)
from tests.support import chunked, pipeline
from tests.support.chunked import RULE, stored
from tests.support.rescoring import offline

pytestmark = pytest.mark.slow


def launch(platform, job, rule=None, **options):
    with dg.DagsterInstance.ephemeral() as instance:
        instance.add_dynamic_partitions("rule", [RULE])
        result = defs.resolve_job_def(job).execute_in_process(
            QUIET, instance, rule, resources=resources_of(offline(platform)), **options
        )
    return [event.step_key for event in result.get_step_success_events() if "[" in event.step_key]


def test_chunks_store_what_one_pass_stores(tmp_path):
    whole = chunked.corrected_field(tmp_path / "whole", 2)
    cut = chunked.corrected_field(tmp_path / "cut", 2, rescore_chunk_runs=2)
    before = stored(cut)
    chunked.regrade_one_by_one(whole)
    assert launch(cut, "regrade") == ["grade_chunk[0]", "grade_chunk[1]"]
    assert stored(cut) == stored(whole) != before

    chunked.rescore_whole(whole)
    assert len(launch(cut, "rescore", RULE)) == 2
    assert (after := stored(cut)) == stored(whole)
    assert [bool(each["composite"]["bootstrap"]) for each in after["scores"][-3:]] == [True] * 3

    assert launch(cut, "regrade") == ["grade_chunk[0]"]  # nothing is left to do
    assert (stored(cut), list(cut.home.root.glob("staging/chunks/*"))) == (after, [])


def test_chunks_that_were_overtaken_store_nothing(tmp_path):
    platform = chunked.corrected_field(tmp_path, 1)
    scores = [rescore_chunk(platform, RULE, [id]) for id in to_rescore(platform, RULE)]
    tray, before = ChunkResults(platform.home, "a run"), stored(platform)
    ids = regrade_chunk(platform, to_regrade(platform.store), tray)
    digest = pipeline.latest_run(platform, ids[0]).pack_digest
    chunked.correct(platform, digest, tmp_path / "mended again", rows=2)
    with pytest.raises(PrismError, match="no metrics were stored"):
        apply_regrading(platform, ids, tray)
    assert stored(platform) == before

    pipeline.grade_run(platform, ids[1])
    with pytest.raises(PrismError, match=f"{ids[1]} was regraded or rescored"):
        apply_rescoring(platform, plan_of_chunks(platform, RULE, scores))
    assert stored(platform)["scores"] == before["scores"]


def test_a_worker_with_other_settings_does_no_step(platform):
    with pytest.raises(
        OperatorFault, match="PRISM_SCORING_MODE=benchmarks, but the run has shadow"
    ):
        launch(platform, "regrade", tags={TERMS_TAG: json.dumps({"PRISM_SCORING_MODE": "shadow"})})


def test_the_form_of_a_rescoring_is_that_of_a_plain_asset():
    form = {
        "ops": {"rescoring": {"config": {"dry_run": True}}},
        "execution": {"config": {"retries": {"enabled": {}}}},
    }
    dg.validate_run_config(defs.resolve_job_def("rescore"), form)
    tagged = {job.name for job in defs.resolve_all_job_defs() if "prism/fans_out" in job.run_tags}
    assert tagged == {"rescore", "regrade"}


def test_only_work_in_chunks_needs_the_celery_extra(monkeypatch):
    def executor(job):
        job = SimpleNamespace(get_definition=lambda name=job: defs.resolve_job_def(name))
        context = SimpleNamespace(job=job, executor_config={"retries": {"enabled": {}}})
        return here_or_on_workers.executor_creation_fn(context)

    monkeypatch.setenv("PRISM_CELERY_BROKER_URL", "redis://127.0.0.1:9")
    monkeypatch.setitem(sys.modules, "celery", None)
    monkeypatch.delitem(sys.modules, "prism_assets.runtime.celery_executor", raising=False)
    assert isinstance(executor("emit_epoch"), dg.Executor)
    for job in ("rescore", "regrade"):
        with pytest.raises(OperatorFault, match=r"needs celery: .* \[celery\] extra"):
            executor(job)


def test_a_regrade_shows_the_new_metrics_and_the_score_that_a_rescoring_would_give(tmp_path):
    platform = chunked.corrected_field(tmp_path, 0)
    [id] = to_regrade(platform.store)
    chunked.correct(
        platform, pipeline.latest_run(platform, id).pack_digest, tmp_path / "one", rows=1
    )
    result = defs.resolve_job_def("regrade").execute_in_process(
        QUIET, resources=resources_of(platform)
    )
    metrics, score = (
        each.metadata for each in result.asset_materializations_for_node("apply_grades")
    )
    assert metrics["replay_digest"].value == pipeline.metrics(platform, id)["replay_digest"]
    assert score["score"].value == pipeline.row(platform, id).outcome.value
    rescored = plan_rescoring(platform, "benchmarks").changes[id]
    assert score["score_after_rescoring"].value == rescored.outcome.value
