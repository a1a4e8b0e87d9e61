import hashlib
import json

import pytest

from api.routes.intake import EXAMPLE
from prism_core.errors import Refusal
from prism_core.zone_b import MAX_REPORTS
from prism_services.intake.zone_b import ReportChain, take_report
from tests.api.client import MINER, PATH, RIVAL, Client, refusal
from tests.prism_core.test_zone_b import body, scalar, series
from tests.support.rows import add_row


def add(platform):
    with platform.store.write() as tx:
        return add_row(tx, MINER.hotkey)


def chain(platform, submission_id):
    with platform.store.read() as tx:
        return ReportChain(reports=tx.zone_b.reports(submission_id)).model_dump(mode="json")


def post(client, submission_id, data, key=MINER):
    path = f"{PATH}/{submission_id}/zone-b"
    headers = client.signed(data, key=key, path=path) if key else {}
    return client.post(path, content=data, headers=headers)


def reasons(platform, submission_id, metrics):
    receipt = take_report(platform.store, submission_id, body(metrics), signer=None)
    return [each.reason for each in receipt.reasons]


@pytest.mark.slow
def test_reports_form_a_chain_that_anyone_can_hash_again(make_platform, database_url):
    platform = make_platform(database_url=database_url)
    client, mine = Client(platform), add(platform)
    awkward = {"org.\0\ud800": 1, "miner.b.b": scalar(float("nan")), "miner.a.a": scalar(1e300)}
    first = post(client, mine, json.dumps(EXAMPLE).encode()).json()
    second = post(client, mine, body(awkward, prev_hash=first["report_hash"])).json()
    third = post(client, mine, body({}, prev_hash=mine)).json()
    assert [[each["reason"] for each in r["reasons"]] for r in (first, second, third)] == [
        ["ground_truth_unavailable"],
        ["org_namespace", "non_finite_value"],
        ["hash_chain_mismatch"],
    ]

    shown, previous = chain(platform, mine), mine
    assert (shown["zone"], shown["provenance"]) == ("b", "participant-reported")
    for seq, (report, receipt) in enumerate(
        zip(shown["reports"], (first, second, third), strict=True)
    ):
        basis = {"submission_id": mine, "seq": seq, "schema_version": "1", "prev_hash": previous}
        text = json.dumps(basis | {"metrics": report["payload"]["metrics"]}, separators=(",", ":"))
        assert report["prev_hash"] == previous
        assert "org." not in text
        previous = hashlib.sha256(text.encode()).hexdigest()
        assert report["report_hash"] == receipt["report_hash"] == previous


def test_only_the_submissions_hotkey_reports(platform, client):
    mine, data = add(platform), body({})
    assert post(client, mine, data, key=None).status_code == 401
    assert refusal(post(client, mine, data, key=RIVAL)) == (403, "hotkey_mismatch")
    assert refusal(post(client, "0" * 64, data)) == (404, "unknown_submission")
    assert refusal(post(client, mine, b"[" * 100_000)) == (400, "invalid_json")
    assert chain(platform, mine)["reports"] == []


def test_unsigned_reports_are_taken_where_allowed_up_to_the_limit(make_platform):
    platform = make_platform(intake_auth="unsigned")
    client, mine = Client(platform), add(platform)
    for _ in range(MAX_REPORTS - 1):
        reasons(platform, mine, {})
    assert post(client, mine, body({}), key=None).json()["seq"] == MAX_REPORTS - 1
    assert refusal(post(client, mine, body({}), key=None)) == (409, "too_many_reports")


def test_a_copied_series_taints_the_copier_and_not_the_original(platform):
    original, copier, curve = add(platform), add(platform), series([1, 2], [3.5, 2.5])
    for _ in range(2):
        assert reasons(platform, original, {"miner.a.b": curve}) == []
        assert reasons(platform, copier, {"miner.c.d": curve}) == ["duplicate_series"]


def test_a_cohort_is_other_submissions_that_are_not_quarantined(platform):
    mine, outlier = add(platform), {"miner.a.b": scalar(100)}
    for value in (9, 10, 11):
        reasons(platform, add(platform), {"miner.a.b": scalar(value)})
    reasons(platform, add(platform), {"miner.a.b": scalar(10), "org.x": 1})
    assert reasons(platform, mine, outlier) == reasons(platform, mine, outlier) == []
    reasons(platform, add(platform), {"miner.a.b": scalar(12)})
    assert reasons(platform, mine, outlier) == ["cohort_outlier"]


def test_reports_are_counted_by_coldkey(platform):
    with platform.store.write() as tx:
        first, second = (
            add_row(tx, hotkey * 32, miner_coldkey="cc" * 32) for hotkey in ("a1", "b2")
        )
    for _ in range(MAX_REPORTS):
        reasons(platform, first, {})
    with pytest.raises(Refusal, match="a coldkey may send as many in 7 days"):
        reasons(platform, second, {})
    assert reasons(platform, add(platform), {}) == []
