"""Writes the next sample, if a format has a version that none holds. It takes about two minutes.

python -m tests.samples
"""

import contextlib
import io
import json
import lzma
import shutil
import socket
import sys
import tarfile
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from api.routes.intake import EXAMPLE
from eval_packs import grade
from eval_packs.build.dev_corpus import write_dev_corpus
from harness.corpus import MIN_ROWS
from harness.protocol.order import Host
from prism_core.payer import LiumPayer
from prism_core.submission import Rental
from prism_resources.compute.lium import ledger as lium
from prism_resources.compute.lium.offers import Wanted
from prism_resources.compute.local import LocalCompute
from prism_resources.compute.verda import ledger as verda
from prism_resources.lake import VIEWS
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_resources.store.database import TABLES
from prism_services.emission.leaves import compose_leaves, deliver_leaves
from prism_services.evidence.export import export
from prism_services.foundations.rounds import observe_chain
from prism_services.intake.zone_b import take_report
from prism_services.operations.backup import back_up
from prism_services.publishing.model_card import record_reference
from prism_services.reporting.lake import publish
from prism_services.runs.reconcile import reconcile
from prism_services.runs.results import Harvest
from tests import samples as stored
from tests.conftest import QUICK, ROOT
from tests.support import pipeline
from tests.support.rows import ALICE
from tests.support.toys import toy

CORPUS, ROW_CHARS = "corpus/dev.parquet", 160
SETTINGS = QUICK | {
    "eval_groups": None,
    "audit_compute": "local",
    "round_epochs": 1,
    "dev_epoch_seconds": 1e10,
    "payer_vault_ttl_secs": 10**10,
}
TINY = """
def build_model(ctx):
    torch.manual_seed(0)
    model = Bigram(ctx["vocab_size"])
    model.embedding = nn.Embedding(ctx["vocab_size"], 2)
    model.head = nn.Linear(2, ctx["vocab_size"])
    return model
"""
RENTAL = Rental(
    provider_pod_id="p", gpu="B200", gpu_count=1, usd_per_hour=5.5, image="i", rented_at_ms=1
)


class PlacelessPods(LocalCompute):
    """Real pods, whose traces and logs are cleared of this machine's paths as they are fetched."""

    def __init__(self, home, folder, corpus):
        super().__init__(home / folder)
        self._host = Host(hidden=[home], corpus=home / corpus)
        self._places = places(home)

    def fetch(self, pod_id, name, destination, **limits):
        found = super().fetch(pod_id, name, destination, **limits)
        if found and name.startswith("results/"):
            for place in self._places:
                destination.write_bytes(destination.read_bytes().replace(place, b"/somewhere"))
        return found


def places(home):
    paths = {str(home.parent), str(ROOT), sys.prefix, sys.base_prefix} - {"/usr", "/usr/local"}
    return [path.encode() for path in sorted(paths, key=len, reverse=True)]


def small_platform(home):
    """Its orders name the corpus from the home, which must be the working folder."""
    write_dev_corpus(home / CORPUS)
    texts = pq.read_table(home / CORPUS)["text"].to_pylist()[:MIN_ROWS]
    pq.write_table(pa.table({"text": [text[:ROW_CHARS] for text in texts]}), home / CORPUS)
    platform = Platform(Settings(home=home, **SETTINGS))
    path = Path(platform.corpus.path).relative_to(home)
    platform.corpus = platform.corpus.model_copy(update={"path": str(path)})
    platform.compute.local = lambda group: PlacelessPods(home, group, path)
    return platform


def compete(platform):
    """One submission, from intake and verification to a sealed epoch and a revealed round."""
    platform.chain.register(ALICE)
    id = pipeline.submit(platform, toy(TINY), ALICE)
    with pipeline.on_miners_pods():
        pipeline.drive(platform, lambda: pipeline.row(platform, id).status.is_final)
    take_report(platform.store, id, json.dumps(EXAMPLE).encode(), signer=None)
    pipeline.tend_audit_compute(platform)
    assert pipeline.row(platform, id).sealed_loss, pipeline.row(platform, id)
    platform.chain.advance()
    observe_chain(platform, platform.chain)
    compose_leaves(platform, platform.chain.epoch())
    deliver_leaves(platform, platform.gateway, platform.chain.epoch())
    reconcile(platform, platform.compute, platform.audit_compute)
    publish(platform)
    return id


def add_what_a_local_run_leaves_out(platform, id):
    run = pipeline.latest_run(platform, id)
    harvest = Harvest.read(platform.home.run_files(run).evidence)
    record_reference(
        platform.home, stored.MODEL, run.pack_digest, grade(harvest.key, harvest.responses)
    )
    platform.vault.put(id, LiumPayer(api_key=stored.API_KEY))

    request = lium.RentRequest(
        executor_id="e", idempotency_key="k", body={"gpu_count": 1}, gpu="B200", usd_per_hour=5.5,
        image="i",
    )  # fmt: skip
    entry = lium.PodRecord(pod_id=stored.POD, wanted=Wanted.of(platform.settings), request=request)
    lium.Ledger(platform.home.root / "remote/lium").write(
        entry, rental=RENTAL, address=("root", "pod.invalid", 22)
    )
    files = verda.PodFiles(platform.home.root / "remote/verda", stored.POD)
    with files.locked():
        files.write(
            verda.DeploymentRecord(rental=RENTAL, endpoint="https://pod.invalid", deadline_s=60)
        )
        files.record("train", verda.Job(id="j"), posted_at_ms=2)


def facts_of(platform, id):
    with platform.store.read() as tx:
        count = sa.select(sa.func.count())
        rows = {table.name: tx.connection.scalar(count.select_from(table)) for table in TABLES}
    return {
        "versions": stored.versions(),
        "submission_id": id,
        "score": pipeline.row(platform, id).outcome.value,
        "signer": platform.signing_key.hotkey,
        "rows": {name: count for name, count in rows.items() if count},
        "views": {view: platform.lake.query(f"FROM {view}").num_rows for view in VIEWS},
    }


def check_placeless(tar, home):
    with tarfile.open(fileobj=io.BytesIO(tar)) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            content = archive.extractfile(member).read()
            host = [name for name in [socket.gethostname().encode()] if len(name) > 6]
            if found := [word for word in (*places(home), *host) if word in content]:
                sys.exit(f"{member.name} holds {found}, so no sample was written")


def main():
    if not stored.unsampled():
        sys.exit("every format's version has a sample, so none was written")
    with tempfile.TemporaryDirectory() as scratch:
        home, tar = Path(scratch, "home"), Path(scratch, "backup.tar")
        (home / CORPUS).parent.mkdir(parents=True)
        with contextlib.chdir(home):
            platform = small_platform(home)
            id = compete(platform)
            add_what_a_local_run_leaves_out(platform, id)
            claims = export(platform, id, Path(scratch, "export"))
        for made_again in ("pins", "tokenizers", "fingerprints"):
            shutil.rmtree(home / made_again, ignore_errors=True)
        (home / "lake/.draft").unlink(missing_ok=True)
        back_up(platform, tar)
        check_placeless(tar.read_bytes(), home)

        sample = stored.FOLDER / f"{len(stored.samples()) + 1:03}"
        sample.mkdir()  # which fails rather than replace one
        (sample / stored.BACKUP).write_bytes(lzma.compress(tar.read_bytes(), preset=9))
        (sample / stored.CLAIMS).write_text(claims.model_dump_json(indent=1) + "\n")
        (sample / stored.FACTS).write_text(json.dumps(facts_of(platform, id), indent=1) + "\n")
    print(f"wrote {sample}")


if __name__ == "__main__":
    main()
