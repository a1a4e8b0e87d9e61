"""Evidence still verifies after a corrected key or under another rule."""

import dagster as dg
import pytest

from eval_packs import Pack
from eval_packs.pack.tasks import task
from prism_assets.definitions import defs
from prism_assets.resources import resources_of
from prism_assets.runtime.instance import QUIET
from prism_core.errors import PrismError
from prism_core.outcome import Score
from prism_core.scoring.anchors import builtin_anchor_sets
from prism_core.scoring.lattices import loss_lattice
from prism_resources import evidence
from prism_services.evidence.export import export
from prism_services.evidence.folder import verify_folder
from prism_services.evidence.replay import replay
from prism_services.evidence.verify import verify_submission
from prism_services.foundations.packs import kept_pack
from prism_services.grading.regrade import correct_pack
from prism_services.reporting import lake
from prism_services.scoring.rescore import apply_rescoring, plan_rescoring
from prism_services.scoring.rescore_report import RescoreReport
from tests import independent_verifier
from tests.prism_cli.evidence.helpers import edit, fails_naming, next_round
from tests.support import pipeline
from tests.support.rescoring import mend, offline

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("evidence")]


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
            resources=resources_of(offline(platform)),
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
    kept = kept_pack(platform.home, digest)
    other_choice = {row: lambda item: {"gold": 1 - item.gold} for row in wrong}
    mended = mend(kept, tmp_path / "mended", {"g2/piqa.jsonl": other_choice})
    assert prism("pack", "correct", digest, "--from", mended.path, "--json") == {
        "pack_digest": digest,
        "answers": {"g2/piqa": len(wrong)},
        "recorded": True,
        "to_regrade": [run.id],
    }
    assert "corrected since" in verify_submission(platform, run.id).summary
    assert (
        "1 run(s) were graded"
        in RescoreReport.of(plan_rescoring(platform), platform.settings).summary
    )

    next_round(platform)
    mark, asked = lake.watermark(platform.store), len(kept.items(task("g2", "piqa")))
    materialise(platform, "run_metrics", run.id)
    assert platform.lake.query(sql).to_pylist() == [{"n": asked}]
    assert lake.watermark(platform.store) != mark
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
    assert pipeline.grade_run(platform, run.id).replay_digest == run.metrics["replay_digest"]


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
    score = {"shadow": loss_lattice(run.metrics["bpb"]), "composite": 0, None: None}[mode]
    assert verify_submission(run.platform, run.id).score == verify_folder(out).score == score
    anchors = builtin_anchor_sets()[3].content.decode() if mode == "composite" else None
    assert claimed.anchor_set == anchors
    digest = run.metrics["replay_digest"]
    assert independent_verifier.verify(out) == {"replay_digest": digest, "score": None}
    edit(out / "export.json", "result.score", 7)
    with fails_naming("export.json has 7"):
        verify_folder(out)
