"""`sig` from end to end: real runs on private slices, through the assets."""

import time

import pytest

from prism_assets.runtime.instance import Instance
from prism_services.audit.champion_rerun import due_rerun
from prism_services.emission.contenders import slice_id
from prism_services.emission.leaves import due_epoch
from prism_services.foundations.rounds import observe_chain
from tests.api.client import Client
from tests.support import pipeline
from tests.support.rows import ALICE, BOB
from tests.support.toys import toy

pytestmark = pytest.mark.slow
WEAK = "def train(model, ctx):\n    fit(model, {**ctx, 'max_train_steps': 2})"


@pytest.mark.long
def test_a_clearly_better_model_takes_the_crown_once_the_champion_has_sat_its_slice(
    make_platform, shared
):
    platform = make_platform(
        emission_mode="sig",
        scoring_mode="shadow",  # at this size only the loss tells a better model
        dataset_path=shared / "data/corpus/train.parquet",
        eval_tier="private",
        eval_source_dir=shared / "data",
        eval_groups="g1,g2",
        eval_g1_documents=110,
        eval_g2_tasks="lambada,hellaswag,piqa,arc_easy",
        loss_margin=1,  # or the sealed loss would move the crown, with no paired test
        round_epochs=2,
        max_train_steps=30,
    )

    def next_epoch():
        platform.chain.advance()
        observe_chain(platform, platform.chain)

    def emit():
        instance.run("emit_epoch", str(due_epoch(platform.store).number))
        with platform.store.read() as tx:
            return tx.epochs.newest_delivered()

    with Instance(platform) as instance:
        champion = pipeline.submit(platform, toy(WEAK), ALICE)
        instance.finish_submissions()
        next_epoch()
        first = emit()
        assert (
            first.standing.champion == ALICE and due_rerun(platform, platform.audit_compute) is None
        )
        assert first.seal.weights == pytest.approx({0: 0.5, 1: 0.5})

        next_epoch()
        challenger = pipeline.submit(platform, toy(), BOB)
        instance.finish_submissions()
        next_epoch()
        assert pipeline.latest_run(platform, challenger).round == 2
        assert emit().standing.champion == ALICE

        while True:
            if due_rerun(platform, platform.audit_compute):
                instance.run("rerun_champion")
            with platform.store.read() as tx:
                if tx.reruns.unfinished() is None:
                    [rerun] = tx.reruns.of(champion)
                    secret = slice_id(tx, rerun.round, rerun.pack_digest)
                    break
            time.sleep(0.3)
        assert (rerun.round, rerun.state) == (2, "done")
        assert (
            platform.audit_compute.pods() == []
            and due_rerun(platform, platform.audit_compute) is None
        )
        assert pipeline.latest_run(platform, champion).id == 1  # it was not trained again
        with Client(platform) as client:
            routes = (
                "rounds",
                "weights/latest",
                f"submissions/{champion}",
                f"submissions/{challenger}",
            )
            assert not any(secret in client.get(f"/v1/{route}").text for route in routes)

        next_epoch()
        last = emit()
    assert (last.standing.champion, last.standing.displaced) == (BOB, True)
    assert last.standing.shares_bps[BOB] > last.standing.shares_bps[ALICE] > 0
    assert last.seal.weights[0] == pytest.approx(last.standing.burn_bps / 10_000)
