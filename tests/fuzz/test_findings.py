"""What fuzzing has found, each as the smallest case that shows it."""

import gzip
import json
import tarfile
import zipfile
from contextlib import closing

import pytest
import sqlalchemy as sa
from pydantic import ValidationError

from harness.protocol import message
from harness.protocol.claims import CLAIM
from harness.protocol.exam import Responses
from harness.protocol.report import Failure, TrainingReport
from harness.protocol.trials import SweepAnswer, Untimed, Workload
from prism_core.lifecycle import Status
from prism_resources.pin.archive import BadArchive, read_archive
from prism_resources.store import Store
from prism_services.runs.results import TRAINING
from prism_services.runs.steps import settle_failure
from tests.fuzz.stored_run import documents
from tests.support.rows import add_row


def training(**changes):
    return TrainingReport.model_validate_json(json.dumps(documents()[TRAINING] | changes))


@pytest.mark.slow
def test_a_nul_from_a_miner_leaves_postgres_able_to_read_the_metrics(postgres_url):
    point = {"step": 1, "loss": 1, "layer_stats": {"\0": 1}}
    report = training(
        train_metrics={"\0": "\0"},
        claimed_counters={"\0": 1},
        gpu_type="\0",
        telemetry={"finish_reason": "\0", "report_count": 1, "loss_series": [point]},
    )
    metrics = {
        **report.model_dump(),
        "g7": Untimed(workload=Workload(rows=1, length=8, steps=1), reason="\0").model_dump(),
        "g8": SweepAnswer(runs=[], stopped="\0").model_dump(),
    }
    with closing(Store(postgres_url)) as store, store.read() as tx:
        field = sa.cast(metrics, sa.JSON)["gpu_type"].as_string()
        assert tx.connection.scalar(sa.select(field)) == "\ufffd"


@pytest.mark.parametrize("count", [2**53 + 1, 2**63, -(2**63) - 1])
def test_a_count_that_the_store_or_the_lake_cannot_hold_is_refused(count):
    with pytest.raises(ValidationError, match="n_params"):
        training(n_params=count)
    with pytest.raises(ValidationError, match="tokens_seen"):
        training(budget=documents()[TRAINING]["budget"] | {"tokens_seen": count})


def test_a_step_that_no_chart_can_show_is_refused():
    with pytest.raises(ValidationError, match="step"):
        CLAIM.validate_json(json.dumps({"kind": "report", "point": {"step": 10**400, "loss": 1}}))


def test_a_failure_with_more_parameters_than_a_column_holds_is_refused():
    with pytest.raises(ValidationError, match="n_params"):
        Failure(stage="build", reason="cap_exceeded", message="", n_params=2**63)


@pytest.mark.parametrize("reason", ["cap_exceeded", "x" * 20_000], ids=["rejected", "failed"])
def test_an_endless_failure_is_cut_short(platform, tmp_path, reason):
    with platform.store.write() as tx:
        id = add_row(tx, status=Status.RUNNING)
        failure = Failure(stage="build", reason=reason, message="y" * 20_000)
        settle_failure(tx, tx.submissions.get(id), failure, tmp_path)
        assert 4000 < len(tx.submissions.get(id).error_detail) < 4200


def test_endless_words_are_cut_short():
    assert len(training(gpu_type="x" * 20_000).gpu_type) == message.MAX_TEXT_CHARS


def responses(path, answer):
    path.write_text(json.dumps({"exam_sha256": "", "answers": {"a": answer}}))
    return Responses.read(path)


def test_a_list_of_bad_rows_costs_one_error(tmp_path):
    with pytest.raises(ValidationError) as caught:
        responses(tmp_path / "file", {"kind": "choices", "logprobs": [[]] * 1000})
    assert caught.value.error_count() == 1


def test_a_document_of_too_many_values_is_not_parsed_whatever_its_texts_hold(tmp_path, monkeypatch):
    monkeypatch.setattr(message, "MAX_MARKS", 100)
    text = '\\",[{' * 1000
    assert (
        responses(tmp_path / "file", {"kind": "generate", "text": text}).answers["a"].text == text
    )
    with pytest.raises(ValidationError, match="over 100 strings"):
        responses(tmp_path / "file", {"kind": "choices", "logprobs": [0] * 100})


def header(name="a", **fields):
    member = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(member, field, value)
    return member.tobuf(tarfile.PAX_FORMAT if member.pax_headers else tarfile.GNU_FORMAT)


DAMAGED = "not a whole"
TARS = {
    "a name too long to write": (header("x" * 300), "has a name over 255"),
    "a path too long to write": (header("/".join(["x" * 200] * 30)), "over 2,048 bytes"),
    "an endless link": (header(type=tarfile.SYMTYPE, linkname="a/" * 50_000), "over 2,048 bytes"),
    "an endless refusal": (header("x" * 20_000, type=tarfile.FIFOTYPE), "is not a file"),
    "a negative size": (header(size=-(2**63) - 1), f"negative size|{DAMAGED}"),
    "a sparse map of words": (header(pax_headers={"GNU.sparse.map": "a"}), DAMAGED),
    "headers for headers": (header(type=tarfile.XHDTYPE) * 2000 + header(), DAMAGED),
}


@pytest.mark.parametrize(("tar", "cause"), TARS.values(), ids=TARS)
def test_an_odd_tar_of_the_pin_is_refused_in_few_words(tmp_path, tar, cause):
    (tmp_path / "pin").write_bytes(gzip.compress(tar + bytes(1024)))
    with pytest.raises(BadArchive, match=cause) as caught:
        read_archive(tmp_path / "pin")
    assert len(str(caught.value)) < 400


@pytest.mark.parametrize(
    ("field", "value"),
    [("header_offset", 2**64 - 1), ("header_offset", 2**63 - 1), ("extract_version", 255)],
)
def test_a_zip_of_the_pin_with_an_impossible_listing_is_refused(tmp_path, field, value):
    with zipfile.ZipFile(tmp_path / "pin", "w") as archive:
        archive.writestr("a", "")
        setattr(archive.getinfo("a"), field, value)
    with pytest.raises(BadArchive, match=DAMAGED):
        read_archive(tmp_path / "pin")


def test_a_zip_of_the_pin_with_a_name_that_is_not_utf8_is_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "pin", "w") as archive:
        archive.writestr("é", "")
    path.write_bytes(path.read_bytes().replace("é".encode(), b"\xff\xff"))
    with pytest.raises(BadArchive, match=DAMAGED):
        read_archive(path)
