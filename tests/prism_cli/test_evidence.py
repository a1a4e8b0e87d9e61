"""One real run, and every way of tampering with a copy of what it left behind."""

import base64
import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import dagster as dg
import pytest

from eval_packs import Pack
from eval_packs.tasks import task
from prism_assets.definitions import defs
from prism_assets.instance import QUIET
from prism_assets.submissions import assets
from prism_core.errors import PrismError
from prism_core.outcome import Score
from prism_core.scoring.anchors import builtin_anchor_sets
from prism_core.scoring.lattices import bpb_lattice
from prism_resources import evidence
from prism_resources.evidence import BadEvidence
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_services import analytics, checkpoint
from prism_services.corrections import correct_pack
from prism_services.epochs import observe_chain
from prism_services.export import export, verify_folder
from prism_services.packs import kept_pack
from prism_services.replay import earned, replay
from prism_services.rescore import apply_rescoring, plan_rescoring
from prism_services.rescore_report import Report
from prism_services.run_files import run_files
from prism_services.verify import ended_run, verify_submission
from tests import independent_verifier, pipeline
from tests.api.client import Client
from tests.conftest import QUICK
from tests.rescoring import mend, offline
from tests.toys import toy

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("evidence")]
FROZEN = [
    "checkpoint.index.json", "exam.json", "exam.log", "key.json", "manifest.json", "order.json",
    "responses.json", "train.log", "training.json",
]  # fmt: skip


def next_round(platform):
    platform.chain.advance()
    observe_chain(platform)


@pytest.fixture(scope="module")
def original(tmp_path_factory, dev_corpus):
    """Launched in round 1, and bound to its exam just as round 2 opens. That is still open."""
    home = tmp_path_factory.mktemp("evidence") / "home"
    platform = Platform(
        Settings(
            home=home, dataset_path=dev_corpus, dev_epoch_seconds=3600, round_epochs=1, **QUICK
        )
    )
    pack = checkpoint.current_pack
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoint, "current_pack", lambda _: next_round(platform) or pack(platform))
        row = pipeline.run(platform, toy("print('something for both logs')"))
    platform.store.close()
    assert row.outcome.value > 0
    return home, row


@pytest.fixture
def run(original, make_platform, tmp_path):
    home, row = original
    shutil.copytree(home, tmp_path / "home")
    platform = make_platform(round_epochs=1)
    stored = pipeline.latest_run(platform, row.id)
    return SimpleNamespace(
        platform=platform,
        id=row.id,
        stored=stored,
        score=row.outcome.value,
        metrics=pipeline.metrics(platform, row.id),
        **vars(run_files(platform, stored)),
    )


@pytest.fixture
def exported(run, tmp_path):
    next_round(run.platform)
    export(run.platform, run.id, tmp_path / "export")
    return tmp_path / "export"


def overwrite(path, data):
    path.chmod(0o644)
    path.write_bytes(data)


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    overwrite(path, data)


def edit(path, place, value):
    node = document = json.loads(path.read_bytes())
    *parents, last = (int(step) if step.isdigit() else step for step in place.split("."))
    for step in parents:
        node = node[step]
    node[last] = value(node[last]) if callable(value) else value
    overwrite(path, json.dumps(document).encode())


def refreeze(folder):
    (folder / "manifest.json").unlink()
    evidence.freeze(folder)
    return evidence.check(folder).sha256


def fails_naming(text):
    return pytest.raises(BadEvidence, match=re.escape(text))


def test_two_replays_give_the_stored_digest(run, prism):
    assert sorted(path.name for path in run.evidence.iterdir()) == FROZEN
    by_id, bare = prism("verify", run.id, "--json"), prism("verify", run.evidence, "--json")
    assert by_id["replay_digest"] == bare["replay_digest"] == run.metrics["replay_digest"]
    assert (by_id["verified"], by_id["regraded"], by_id["score"]) == (True, True, run.score)
    assert pipeline.grade_run(run.platform, run.id) == run.metrics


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
    context = dg.build_asset_context(partition_key=run.id)
    [result] = assets.run_metrics.op.compute_fn.decorated_fn(context, run.platform)
    assert result.metadata["replay_digest"] == run.metrics["replay_digest"]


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
        tx.runs.save_metrics(run.stored.id, {**run.metrics, "replay_digest": "0" * 64})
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
        tx.runs.save_metrics(run.stored.id, {})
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


def test_a_seed_is_in_no_response_and_no_export_before_its_reveal(run, tmp_path):
    assert (run.stored.launch_round, run.stored.round) == (1, 2)
    client = Client(run.platform)
    with run.platform.store.read() as tx:
        seed = tx.rounds.get(2).seed

    def routes_with_the_seed():
        routes = client.get("/openapi.json").json()["paths"]
        spellings = (seed, seed.hex().encode(), base64.b64encode(seed))
        bodies = {path: client.get(re.sub("{.*?}", run.id, path)).content for path in routes}
        return [path for path, body in bodies.items() if any(each in body for each in spellings)]

    observe_chain(run.platform)
    assert routes_with_the_seed() == []
    with pytest.raises(PrismError, match="round 2 is not revealed yet"):
        export(run.platform, run.id, tmp_path / "export")
    assert not (tmp_path / "export").exists()
    next_round(run.platform)
    assert routes_with_the_seed() == ["/v1/rounds"]


def test_an_export_needs_no_home_torch_or_dagster(run, prism, tmp_path):
    next_round(run.platform)
    (tmp_path / "out").mkdir()
    prism("export", run.id, "--out", "out")
    assert "not an empty folder" in prism("export", run.id, "--out", "out", fails=True)
    for name in (".DS_Store", "Thumbs.db", "._key.json"):
        for folder in ("out", "out/evidence"):
            (tmp_path / folder / name).write_text("left by a file manager")
    (tmp_path / "absent").mkdir()
    for package in ("torch", "dagster"):
        (tmp_path / "absent" / f"{package}.py").write_text("raise SystemExit('imported')")
    elsewhere = {"PRISM_HOME": str(tmp_path / "none"), "PYTHONPATH": str(tmp_path / "absent")}
    assert run.metrics["replay_digest"] in prism("verify", "out", **elsewhere)
    assert not (tmp_path / "none").exists()
    (tmp_path / "out" / "notes.txt").write_text("")
    with fails_naming("notes.txt"):
        verify_folder(tmp_path / "out")


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("format", 2),
        ("launch_round.seed", "0" * 64),
        ("exam_round.commitment", "0" * 64),
        ("exam_round", None),
        ("result.score", lambda score: score + 1),
        ("result.replay_digest", "0" * 64),
        ("result.grader_version", 0),
        ("result.verdict.verdict", "cheat"),
        ("result.scoring_version", 3),
        ("result.scoring_mode", "composite"),
        ("result.anchor_set", "{}"),
        ("result.corrections", [{"group": "g2", "task": "piqa", "row": 999, "answer": 0}]),
        ("result.corrections", [{"group": "g2", "task": "piqa", "row": 0, "answer": ["a"]}]),
    ],
)
def test_no_claim_of_an_export_is_believed(exported, place, value):
    edit(exported / "export.json", place, value)
    with fails_naming("export.json"):
        verify_folder(exported)


def test_an_export_is_tied_to_both_of_its_seeds(exported):
    path = exported / "export.json"
    claims = json.loads(path.read_bytes())
    edit(path, "exam_round", claims["launch_round"])
    with fails_naming("key.json was not drawn"):
        verify_folder(exported)
    edit(path, "launch_round", claims["exam_round"])
    with fails_naming("order.json has other probes"):
        verify_folder(exported)


def test_the_independent_verifier_agrees(run, exported):
    # -I -S: none of our packages can be imported.
    command = [sys.executable, "-I", "-S", independent_verifier.__file__, exported]
    assert json.loads(subprocess.check_output(command)) == {
        "replay_digest": run.metrics["replay_digest"],
        "score": run.score,
    }
    edit(exported / "evidence" / "responses.json", "answers", {})
    with pytest.raises(SystemExit, match=r"responses\.json"):
        independent_verifier.verify(exported)
    edit(exported / "export.json", "manifest_sha256", refreeze(exported / "evidence"))
    with pytest.raises(SystemExit, match="digest"):
        independent_verifier.verify(exported)
    with fails_naming("replay to the digest"):
        verify_folder(exported)


@pytest.mark.parametrize(
    ("name", "place", "value", "codes"),
    [
        ("training.json", "execution.wall_s", 0.5, []),
        ("training.json", "execution.wall_s", 1e9, ["over_time_limit"]),
        ("training.json", "execution.canary", "other", ["replayed_results"]),
        ("training.json", "budget.flops_attested", 1e30, ["flops_over_budget"]),
        ("training.json", "telemetry.report_count", 0, ["missing_telemetry_hooks"]),
        ("responses.json", "execution", None, ["not_live"]),
        ("responses.json", "causality.loss_gaps", [0.03], ["non_causal_label_leak"]),
    ],
)
def test_findings_change_the_digest_alike_in_both_verifiers(run, name, place, value, codes):
    edit(run.evidence / name, place, value)
    refreeze(run.evidence)
    replayed = replay(run.evidence)
    basis, claimed = replayed.basis, ended_run(run.platform, run.id).result
    assert earned(run.id, replayed.metrics, claimed, "the store") == (0 if codes else run.score)
    assert basis.finding_codes == codes
    assert (basis.digest == run.metrics["replay_digest"]) == (not codes)
    files = independent_verifier.read_files(run.evidence)
    assert independent_verifier.replay(files) == (basis.digest, 0 if codes else run.score)


def rescore(platform):
    apply_rescoring(platform, plan_rescoring(platform))


def materialise(platform, asset, partition_key):
    partitions = defs.resolve_assets_def(asset).partitions_def
    with dg.DagsterInstance.ephemeral() as instance:
        instance.add_dynamic_partitions(partitions.name, [partition_key])
        dg.materialize(
            defs.assets,
            selection=[asset],
            partition_key=partition_key,
            instance=instance,
            run_config=QUIET,
            resources={"platform": offline(platform)},
        )


def test_a_corrected_key_regrades_and_rescores_with_no_pod(run, prism, tmp_path):
    platform, digest = run.platform, run.stored.pack_digest
    sql = "select count(*) n from run_items where task = 'piqa' and correct"
    frozen, out = evidence.check(run.evidence), tmp_path / "export"
    wrong = [
        item.row
        for item in replay(run.evidence).basis.items
        if item.task == "piqa" and not item.value
    ]
    kept = kept_pack(platform, digest)
    other_choice = {row: lambda item: {"gold": 1 - item.gold} for row in wrong}
    mended = mend(kept, tmp_path / "mended", {"g2/piqa.jsonl": other_choice})
    assert prism("pack", "correct", digest, "--from", mended.path, "--json") == {
        "pack_digest": digest,
        "answers": {"g2/piqa": len(wrong)},
        "recorded": True,
        "to_regrade": [run.id],
    }
    assert "corrected since" in verify_submission(platform, run.id).summary
    assert "1 run(s) were graded" in Report.of(plan_rescoring(platform), platform.settings).summary

    next_round(platform)
    mark, asked = analytics.watermark(platform), len(kept.items(task("g2", "piqa")))
    materialise(platform, "run_metrics", run.id)
    assert platform.lake.query(sql).to_pylist() == [{"n": asked}]
    assert analytics.watermark(platform) != mark
    assert pipeline.row(platform, run.id).outcome == Score(run.score)
    for check in (verify_submission, lambda *run: export(*run, out)):
        with pytest.raises(PrismError, match="regraded under a corrected key but not yet rescored"):
            check(platform, run.id)

    materialise(platform, "rescoring", "benchmarks")
    score = pipeline.row(platform, run.id).outcome.value
    assert score == pytest.approx(run.score + len(wrong) / asked / 8 * 1e6, abs=1)
    assert evidence.check(run.evidence) == frozen
    export(platform, run.id, out)
    assert verify_submission(platform, run.id).score == score
    assert verify_folder(out).score == score
    assert independent_verifier.verify(out)["score"] == score
    edit(out / "export.json", "result.corrections", lambda all: all[1:])
    with fails_naming("replay to the digest"):
        verify_folder(out)

    again = correct_pack(platform, digest, Pack.open(mended.path))
    assert (again.recorded, again.to_regrade) == (False, [])
    assert correct_pack(platform, digest, kept).to_regrade == [run.id]
    assert pipeline.grade_run(platform, run.id)["replay_digest"] == run.metrics["replay_digest"]


@pytest.mark.parametrize(
    "settings",
    [{"scoring_mode": "shadow"}, {"scoring_mode": "composite"}, {"eval_require_private": True}],
    ids=str,
)
def test_a_run_verifies_under_the_rule_that_scored_it(run, make_platform, tmp_path, settings):
    mode, out = settings.get("scoring_mode"), tmp_path / "export"
    rescore(make_platform(**settings))
    next_round(run.platform)
    claimed = export(run.platform, run.id, out).result
    # It sat G2 alone, so it fails the composite's gates, and it had no private mirror.
    score = {"shadow": bpb_lattice(run.metrics["bpb"]), "composite": 0, None: None}[mode]
    assert verify_submission(run.platform, run.id).score == verify_folder(out).score == score
    anchors = builtin_anchor_sets()[3].content.decode() if mode == "composite" else None
    assert claimed.anchor_set == anchors
    digest = run.metrics["replay_digest"]
    assert independent_verifier.verify(out) == {"replay_digest": digest, "score": None}
    edit(out / "export.json", "result.score", 7)
    with fails_naming("export.json has 7"):
        verify_folder(out)
