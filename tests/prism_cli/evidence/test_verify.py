"""`prism verify`: every change to the evidence, the checkpoint or the store is found."""

import dagster as dg
import pytest

from prism_assets.defs import submissions
from prism_assets.resources import resources_of
from prism_core.outcome import Score
from prism_resources.store import schema
from prism_services.evidence.export import export
from prism_services.evidence.folder import verify_folder
from prism_services.evidence.verify import verify_submission
from tests.prism_cli.evidence.helpers import edit, fails_naming, flip_a_byte, next_round, refreeze
from tests.support import pipeline
from tests.support.rows import store_metrics

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("evidence")]
FROZEN = [
    "checkpoint.index.json", "exam.json", "exam.log", "key.json", "manifest.json", "order.json",
    "responses.json", "train.log", "training.json",
]  # fmt: skip


def test_two_replays_give_the_stored_digest(run, prism):
    assert sorted(path.name for path in run.evidence.iterdir()) == FROZEN
    by_id, bare = prism("verify", run.id, "--json"), prism("verify", run.evidence, "--json")
    assert by_id["replay_digest"] == bare["replay_digest"] == run.metrics["replay_digest"]
    assert (by_id["verified"], by_id["regraded"], by_id["score"]) == (True, True, run.score)
    assert pipeline.grade_run(run.platform, run.id).to_json() == run.metrics


@pytest.mark.parametrize("name", FROZEN)
def test_one_changed_byte_fails_and_names_the_file(run, exported, name):
    flip_a_byte(run.evidence / name)
    flip_a_byte(exported / "evidence" / name)
    with fails_naming(name) as by_id:
        verify_submission(run.platform, run.id)
    with fails_naming(name) as by_folder:
        verify_folder(exported)
    if name != "manifest.json":
        for failure in (by_id, by_folder):
            assert str(failure.value).endswith(f"manifest.json: {name} has changed")


def test_the_asset_shows_the_digest(run):
    with dg.DagsterInstance.ephemeral() as instance:
        instance.add_dynamic_partitions("submission", [run.id])
        done = dg.materialize(
            [submissions.run_metrics],
            instance=instance,
            partition_key=run.id,
            resources=resources_of(run.platform),
        )
    [result] = done.asset_materializations_for_node("run_metrics")
    assert result.metadata["replay_digest"].value == run.metrics["replay_digest"]


def test_a_failure_is_one_message_and_one_document(run, prism):
    flip_a_byte(run.evidence / "key.json")
    [message] = prism("verify", run.id, fails=True).splitlines()
    assert "key.json has changed" in message
    assert prism("verify", run.id, "--json", fails=True) == {
        "verified": False,
        "error": message.removeprefix("prism: "),
    }
    assert "neither a folder nor" in prism("verify", "nowhere", "--json", fails=True)["error"]


@pytest.mark.parametrize(
    ("name", "put_back"),
    [
        ("extra.txt", lambda path, moved: path.write_text("")),
        ("key.json", lambda path, moved: None),
        ("key.json", lambda path, moved: path.symlink_to(moved)),
        ("key.json", lambda path, moved: path.hardlink_to(moved)),
        ("manifest.json", lambda path, moved: path.symlink_to(moved)),
    ],
    ids=["added", "missing", "symlink", "hard link", "linked manifest"],
)
def test_only_the_listed_plain_files_pass(run, exported, tmp_path, name, put_back):
    for folder in (run.evidence, exported / "evidence"):
        moved = tmp_path / f"moved-{folder.name}"
        if (folder / name).exists():
            (folder / name).rename(moved)
        put_back(folder / name, moved)
    with fails_naming(name):
        verify_submission(run.platform, run.id)
    with fails_naming(name):
        verify_folder(exported)


@pytest.mark.parametrize(
    ("name", "place", "value", "named"),
    [
        ("order.json", "limits.processes", 7, "order.json is not"),
        ("checkpoint.index.json", "n_params", 7, "checkpoint.index.json is not"),
        ("exam.json", "requests", lambda requests: requests[1:], "exam.json is not"),
        ("key.json", "entries", lambda entries: entries[1:], "key.json is not"),
        ("key.json", "entries", None, "key.json is not in its format"),
        ("responses.json", "answers", {}, "responses.json"),
        ("training.json", "telemetry.report_count", 0, "training.json"),
        ("training.json", "gpu_type", "another", "manifest.json is not"),
    ],
)
def test_rewriting_the_manifest_hides_no_edit(run, exported, name, place, value, named):
    for folder in (run.evidence, exported / "evidence"):
        edit(folder / name, place, value)
        refreeze(folder)
    with fails_naming(named):
        verify_submission(run.platform, run.id)
    with fails_naming("manifest.json is not"):
        verify_folder(exported)
    with fails_naming("manifest.json is not"):
        pipeline.grade_run(run.platform, run.id)


def test_each_parked_file_is_checked(run):
    parked = list(run.checkpoint.iterdir())
    assert len(parked) >= 3
    for path in parked:
        flip_a_byte(path)
        with fails_naming(str(path)):
            verify_submission(run.platform, run.id)
        flip_a_byte(path)


def test_the_stored_score_digest_and_rounds_are_not_believed(run):
    labels = pipeline.row(run.platform, run.id).labels
    with run.platform.store.write() as tx:
        tx.scores.record(run.id, Score(run.score + 1), mode="benchmarks", labels=labels)
    with fails_naming(f"score {run.score}, but the store has {run.score + 1}"):
        verify_submission(run.platform, run.id)
    with run.platform.store.write() as tx:
        store_metrics(tx, run.stored.id, {**run.metrics, "replay_digest": "0" * 64})
    with fails_naming(f"digest {run.metrics['replay_digest']}, but"):
        verify_submission(run.platform, run.id)
    for change, named in (({"round": 1}, "exam.json"), ({"launch_round": 2}, "other probes")):
        with run.platform.store.write() as tx:
            tx.runs.update(run.stored.id, **change)
        with fails_naming(named):
            verify_submission(run.platform, run.id)


def test_a_failed_run_is_rehashed_only(run, tmp_path):
    with run.platform.store.write() as tx:
        tx.runs.update(run.stored.id, state="failed")
        tx.connection.execute(schema.run_metrics.delete())
    (run.evidence / "responses.json").unlink()
    refreeze(run.evidence)
    next_round(run.platform)
    export(run.platform, run.id, tmp_path / "export")
    folders = map(verify_folder, (run.evidence, tmp_path / "export"))
    for verified in (verify_submission(run.platform, run.id), *folders):
        assert "re-hashed only" in verified.summary
        assert (verified.replay_digest, verified.score) == (None, None)
    flip_a_byte(run.evidence / "train.log")
    with fails_naming("train.log"):
        verify_submission(run.platform, run.id)
