"""The sealed text: how it is drawn, who sees it, and how it is retired."""

import hashlib
import io
import json
import logging
import re
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from statistics import fmean
from unittest import mock
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.corpus import usable_rows, validation_texts
from prism_core.errors import OperatorFault
from prism_core.outcome import Score
from prism_core.payer import LiumPayer
from prism_resources.held_back import HELD_BACK
from prism_services.audit.sealed_loss import advance_sealed_exam, retire
from prism_services.audit.sealed_text import documents_of, draw_successor, text_in_use
from prism_services.evidence.verify import verify_submission
from prism_services.reporting.lake import publish
from prism_services.scoring.rescore import apply_rescoring, plan_rescoring
from tests.api.client import Client, refusal
from tests.fakes.lium import KEY, FakeLium
from tests.fakes.loopback import serve
from tests.prism_services.audit.test_champion_rerun import FailingPods
from tests.prism_services.audit.test_verification import STEADY
from tests.support import pipeline
from tests.support.rows import ALICE, BOB
from tests.support.toys import toy


def documents(platform):
    return documents_of(platform.home, text_in_use(platform))


def test_dev_seals_rows_that_no_run_trains_on_or_is_sent(make_platform, tmp_path):
    platform = make_platform(test_sealed_documents=None)
    whole, corpus = platform.given_corpus, platform.corpus
    sealed, sent = documents(platform), set(usable_rows(Path(corpus.path)))
    assert len(set(sealed)) == 99 and set(sealed) < set(usable_rows(Path(whole.path))) - sent
    assert validation_texts(corpus) == validation_texts(whole)
    assert documents(platform) == sealed
    assert documents(make_platform(test_sealed_documents=None, home=tmp_path / "other")) != sealed
    assert platform.home.sealed_text(text_in_use(platform).sha256).stat().st_mode & 0o077 == 0


def invented(count, label="new"):
    return [" ".join(f"{label}{n}x{word}" for word in range(400)) for n in range(count)]


def test_a_named_file_is_drawn_from_without_what_overlaps_or_was_used(make_platform, tmp_path):
    trained_on = [*usable_rows(Path(make_platform().corpus.path))][:6]
    texts = invented(9) + [f"{text[:300]} and a new end" for text in trained_on] + [None, "short"]
    pq.write_table(pa.table({"text": texts}), tmp_path / "source.parquet")
    platform = make_platform(sealed_source=tmp_path / "source.parquet")
    first, second = documents(platform), documents_of(platform.home, draw_successor(platform))
    assert len({*first, *second}) == 8 and {*first, *second} < {t[:2048] for t in invented(9)}
    retire(platform)
    with pytest.raises(OperatorFault, match=r"needs 4 documents.* gave only 1"):
        retire(platform)


@pytest.mark.parametrize("content", [b"not parquet", None])
def test_a_source_that_cannot_be_used_is_named(make_platform, tmp_path, content):
    pq.write_table(pa.table({"body": invented(9)}), path := tmp_path / "source.parquet")
    path.write_bytes(content or path.read_bytes())
    with pytest.raises(OperatorFault, match=r"source\.parquet cannot be read as Parquet"):
        text_in_use(make_platform(sealed_source=path))


class Shards(BaseHTTPRequestHandler):
    """Serves ranges of files, as the Hub does."""

    def do_HEAD(self):
        self.do_GET(sends=False)

    def do_GET(self, sends=True):
        data = self.server.files[self.path]
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        part = data[int(asked[1]) : int(asked[2]) + 1] if asked else data
        self.send_response(206 if asked else 200)
        self.send_header("Content-Length", len(part))
        self.end_headers()
        if sends:
            self.server.sent += len(part)
            self.wfile.write(part)

    def log_message(self, *_):
        pass


@pytest.mark.slow
def test_shards_are_read_by_row_group_and_each_gives_documents(platform, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("prism_services.audit.sealed_text.ROW_GROUPS", 4)
    server, origin = serve(Shards, files={}, sent=0)
    for name in "ab":
        table = pa.table({"text": invented(400, name)})
        pq.write_table(table, path := tmp_path / name, row_group_size=20, compression=None)
        server.files[f"/{name}"] = path.read_bytes()
    _ = platform.corpus
    urls = [origin + name for name in server.files]
    platform.recipe = platform.recipe.model_copy(
        update={"sealed_urls": urls, "sealed_documents": 30}
    )
    try:
        assert {text[0] for text in documents(platform)} == {"a", "b"}
    finally:
        server.shutdown()
    assert server.sent < sum(map(len, server.files.values())) / 4


TELLTALE = """
class Telltale(Bigram):
    def forward(self, ids):
        if not self.training:
            print(*map(self.decode, ids.tolist()), sep="\\n", flush=True)
        return super().forward(ids)

def build_model(ctx):
    torch.manual_seed(0)
    model = Telltale(ctx["vocab_size"])
    model.decode = ctx["tokenizer"].decode
    return model
"""


def contents(folder):
    for path in (path for path in folder.rglob("*") if path.is_file()):
        yield path, path.read_bytes()
        if path.suffix == ".parquet":
            yield path, str(pq.read_table(path).to_pylist()).encode()


@pytest.mark.slow
def test_it_reaches_no_miners_pod_and_no_route_lake_or_log(make_platform, tmp_path, caplog):
    """The miner pays for one Lium pod, and the operator for three. The model prints all it sees."""
    caplog.set_level(logging.DEBUG)
    (tmp_path / "lium.key").write_text("the-operators-key")
    on_pods = {KEY: [], "the-operators-key": []}
    with FakeLium(tmp_path / "lium") as lium:
        own = {"audit_compute": "lium", "lium_api_key_file": tmp_path / "lium.key"}
        platform = make_platform(**lium.settings(), **own, pod_poll_s=0.1, round_epochs=1)
        piece = max(re.findall(r"[\w ,.]+", "\n".join(documents(platform))), key=len)[:150]
        release = type(platform.audit_compute).release

        def keep_a_copy(compute, pod_id):
            if pod_id in lium.pods():
                on_pods[lium.pod(pod_id).key] += contents(lium.pod(pod_id).folder)
            release(compute, pod_id)

        with mock.patch.object(type(platform.audit_compute), "release", keep_a_copy):
            id = pipeline.submit(platform, toy(TELLTALE), ALICE, LiumPayer(api_key=KEY))
            pipeline.drive(platform, lambda: pipeline.row(platform, id).status.is_final)
            assert not pipeline.row(platform, id).is_verified
            pipeline.tend_audit_compute(platform)
        assert [pod.key for pod in lium.rents] == [KEY, *["the-operators-key"] * 3]
        assert lium.pods() == [] and pipeline.latest_run(platform, id).cost_usd > 0
    assert pipeline.next_pay(platform).keys() == {ALICE}
    publish(platform)

    def holding(files, text=piece):
        return {path.name for path, data in files if text.encode() in data}

    seen_in_exam = validation_texts(platform.corpus)[0][:40]
    assert {"exam.log", "corpus.parquet"} & holding(on_pods[KEY], seen_in_exam)
    assert (holding(on_pods[KEY]), holding(on_pods["the-operators-key"])) == (set(), {"exam.json"})
    sha256 = text_in_use(platform).sha256
    assert holding(contents(platform.home.root)) == {f"{sha256}.json", HELD_BACK}
    assert piece not in caplog.text
    with Client(platform) as client:
        assert refusal(client.get(f"/v1/sealed-texts/{sha256}")) == (403, "sealed")
        routes = [
            path
            for path, methods in client.get("/openapi.json").json()["paths"].items()
            if "get" in methods
        ]
        values = {"submission_id": id, "hotkey": ALICE, "sha256": sha256, "epoch": 1}
        for path in (*routes, "/", "/submissions/{submission_id}"):
            assert piece not in client.get(path.format(**values, name="tokenizer.json")).text
        with ZipFile(io.BytesIO(client.get(f"/v1/submissions/{id}/export").content)) as export:
            assert [name for name in export.namelist() if piece.encode() in export.read(name)] == []
        loss = client.get(f"/v1/submissions/{id}").json()["submission"]["sealed_loss"]
    assert loss == round(loss, 4) > 0


@pytest.mark.slow
def test_a_retirement_takes_effect_at_once_when_every_checkpoint_has_taken_the_new_text(
    make_platform,
):
    platform = make_platform()
    ids = [pipeline.submit(platform, toy(), ALICE), pipeline.submit(platform, toy(STEADY), BOB)]
    pipeline.drive(platform, lambda: all(pipeline.row(platform, id).status.is_final for id in ids))
    pipeline.tend_audit_compute(platform)

    def losses():
        return [pipeline.row(platform, id).sealed_loss for id in ids]

    old, before, paid = text_in_use(platform), losses(), pipeline.next_pay(platform)
    new = retire(platform)
    assert (
        retire(platform) == new and "next sealed text" in pipeline.row(platform, ids[0]).waiting_for
    )
    first = min(ids, key=lambda id: pipeline.row(platform, id).bits_per_byte)
    while advance_sealed_exam(platform, platform.audit_compute, first).state != "done":
        time.sleep(0.1)
    assert (text_in_use(platform), losses(), pipeline.next_pay(platform)) == (old, before, paid)

    pipeline.tend_audit_compute(platform)
    assert text_in_use(platform).id == new.id
    assert all(
        was != now == pytest.approx(was, rel=0.2) for was, now in zip(before, losses(), strict=True)
    )
    assert [pipeline.latest_run(platform, id).id for id in ids] in ([1, 2], [2, 1])
    with Client(platform) as client:
        listed = client.get("/v1/sealed-texts").json()["sealed_texts"]
        assert [text["sha256"] for text in listed] == [new.sha256, old.sha256]
        opened = client.get(f"/v1/sealed-texts/{old.sha256}").json()
    assert hashlib.sha256(json.dumps(opened["texts"]).encode()).hexdigest() == old.sha256
    assert [round(fmean(opened["losses"][id]), 4) for id in ids] == before

    by_loss = make_platform(scoring_mode="bits_per_byte")
    apply_rescoring(by_loss, plan_rescoring(by_loss))
    expected = [Score(round(1e6 / (1 + loss))) for loss in losses()]
    assert [pipeline.row(platform, id).outcome for id in ids] == expected
    assert verify_submission(by_loss, ids[0]).score == expected[0].value
    assert [*pipeline.next_pay(by_loss).values()] == [max(expected, key=lambda score: score.value)]


PEEKS_A_LITTLE = """
class Peeker(Bigram):
    def forward(self, ids):
        logits = super().forward(ids).clone()
        if not self.training:
            logits[:, :-1].scatter_add_(-1, ids[:, 1:, None], torch.full((*ids.shape, 1), 0.0075))
        return logits

def build_model(ctx):
    return Peeker(ctx["vocab_size"])
"""


@pytest.mark.slow
def test_a_gain_too_small_for_the_exams_check_fails_on_the_sealed_text(make_platform):
    platform = make_platform(test_sealed_documents=8)
    row = pipeline.run(platform, toy(PEEKS_A_LITTLE))
    assert row.outcome.value > 0

    box, compute = FailingPods("jail"), platform.audit_compute
    platform.audit_compute = box
    pipeline.tend_audit_compute(platform)
    assert "will be tried again: crashed" in pipeline.row(platform, row.id).waiting_for
    assert pipeline.row(platform, row.id).outcome == row.outcome and not box.live

    platform.audit_compute = compute
    with mock.patch("prism_services.audit.queue.may_try_again", return_value=True):
        pipeline.tend_audit_compute(platform)
    row = pipeline.row(platform, row.id)
    assert (row.outcome, row.sealed_loss) == (Score(0), None)
    assert row.error_detail.startswith("non_causal_label_leak")
