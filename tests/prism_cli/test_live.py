"""`prism up` under the `live` profile, with every outside service a stand-in on loopback."""

import contextlib
import os

import pytest

from eval_packs import build_pack
from harness.corpus import file_sha256
from prism_core.intake import Bundle, new_files_patch
from prism_core.recipe import LIVE
from prism_core.sr25519 import Keypair
from prism_resources.pin import tree_hash
from tests.conftest import ROOT
from tests.fakes import openrouter
from tests.fakes.container import needs_root
from tests.fakes.gateway import FakeGateway
from tests.fakes.lium import KEY, FakeLium
from tests.fakes.subtensor import NETUID, FakeNode
from tests.support.toys import ENTRY
from tests.support.up import Up

pytestmark = [pytest.mark.slow, needs_root]

# No setting can do this. Every process of `prism up` imports it as it starts.
SMALLER_RECIPE = """
from eval_packs.exam import battery
from eval_packs.groups import g7_inference_cost as g7, g8_stability as g8
from eval_packs.groups.g5_long_context import natural, synthetic
from prism_core import recipe

recipe.RECIPES["live"] = recipe.LIVE.model_copy(update={terms!r})
for sizes in (
    *(battery.SIZES, synthetic.GRIDS, g7.LENGTHS, g7.THROUGHPUT, g8.GEOMETRY, g8.BATCHES),
    *(natural.DOCUMENTS, natural.RETRIEVALS, natural.TOKENS, natural.EXAMPLES),
):
    sizes["live"] = sizes["dev"]
battery.SIZES["live"] |= dict(g1_documents=2, g3_items=2, g4_items=2)
g8.BATCHES["live"] = dict(steps=2, rows=1, length=16)
"""


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("payer", ["operator", pytest.param("miner", marks=pytest.mark.long)])
def test_automodels_llama_goes_from_a_post_to_the_gateway_on_a_container(
    tmp_path, automodel_tree, dev_corpus, shared, payer
):
    terms = {
        "automodel_content_sha256": tree_hash(automodel_tree),
        "dataset_sha256": file_sha256(dev_corpus),
        "dataset_url": None,
        "val_rows": 4,
        "seq_len": 32,
        "max_train_steps": 8,
        "flops_probe_samples": 0,
        "min_params": 0,
        "max_params": 2_000_000,
        "needs_gpu": False,
        "sealed_documents": 2,
        "sealed_probes": 16,
        "public_patches": {},
    }
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(SMALLER_RECIPE.format(terms=terms))
    build_pack(
        tmp_path / "pack",
        tier="private",
        source_dir=ROOT / "eval_packs/public_dev",
        rows=4,
        seed=b"s",
    )
    (tmp_path / "lium.key").write_text("the-operators-key")
    (tmp_path / "reviewer.key").write_text(openrouter.KEY)
    for name in ("signing.key", "vault.key"):
        (tmp_path / name).write_text(os.urandom(32).hex())
    owner, miner = (
        Keypair.from_key_file((tmp_path / "signing.key").read_bytes()),
        Keypair.generate(),
    )
    members = {owner.hotkey: "aa" * 32, miner.hotkey: "bb" * 32}
    patch = new_files_patch({ENTRY: (ROOT / "tests/entries/automodel_llama.py").read_text()})
    bundle = Bundle(pin_id=LIVE.automodel_pin_id, patch=patch, prism_toml=f'entry = "{ENTRY}"\n')

    with contextlib.ExitStack() as stack:
        chain = stack.enter_context(FakeNode())
        chain.add_block(members, epoch=1)
        gateway = stack.enter_context(FakeGateway(owner.hotkey))
        lium = stack.enter_context(FakeLium(tmp_path / "lium", containers=True))
        reviewer = stack.enter_context(openrouter.FakeOpenRouter())
        up = Up(
            tmp_path,
            profile="live",
            automodel_pin_dir=automodel_tree,
            dataset_path=dev_corpus,
            eval_assets_dir=tmp_path / "pack",
            challenge_sk_file=tmp_path / "signing.key",
            payer_vault_key_file=tmp_path / "vault.key",
            chain_endpoint=chain.url,
            netuid=NETUID,
            gateway_endpoint=gateway.url,
            openrouter_url=reviewer.url,
            openrouter_api_key_file=tmp_path / "reviewer.key",
            audit_compute="lium",
            lium_api_key_file=tmp_path / "lium.key",
            allow_operator_lium=True,
            sealed_source=shared / "data/corpus/heldout.parquet",
            pod_poll_s=2,
            chain_poll_s=1,
            jail_threads=1,
            **lium.settings(),
        )
        up.variables["PYTHONPATH"] = f"{tmp_path / 'site'}{os.pathsep}{ROOT}"
        up.deadline_s = 600
        stack.enter_context(up).wait_until_ready()
        key = {"X-Lium-Api-Key": KEY} if payer == "miner" else {}
        detail = f"/v1/submissions/{up.post(miner, bundle, key)}"

        def ended():
            row = up.get(detail)["submission"]
            return row if row["status"] in ("terminated", "failed", "rejected") else None

        row = up.wait_for("the run's end", ended)
        assert (row["status"], row["error_detail"]) == ("terminated", None), row
        assert (row["labels"]["profile"], row["labels"]["attested"]) == ("live", True)
        metrics = row["metrics"]
        assert metrics["jail"].startswith("seccomp") and metrics["battery"]["unanswered"] == 0
        assert metrics["tokenizer"]["vocab_size"] == 50_257

        assert row["labels"]["verified"] == (payer == "operator")
        up.wait_for("its sealed loss", lambda: ended()["sealed_loss"] or ended()["error_detail"])
        row = ended()
        chain.add_block(members, epoch=2)
        leaf = up.wait_for("its leaf", lambda: gateway.leaves.get((2, miner.hotkey)))
        assert leaf["score_or_absence"]["score"]["value"] == row["score"]["value"] > 0
        assert len(lium.rents) == (4 if payer == "miner" else 2)
        up.wait_for("the last pod's end", lambda: not lium.pods())
        assert all(pod.body["enable_volume_encryption"] is False for pod in lium.rents)
