"""`prism up`, with its real API, UI and daemon."""

import base64
import contextlib
import dataclasses
import itertools
import json
import signal
import socket
import time

import dagster as dg
import httpx
import pytest

from prism_core.hotkeys import to_ss58
from prism_core.intake import new_files_patch
from prism_core.leaves import Leaf, verify_leaf
from prism_core.outcome import Score
from prism_core.sr25519 import Keypair
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from tests.conftest import QUICK
from tests.support.toys import ENTRY, toy
from tests.support.up import DEADLINE_S, Up, free_ports, is_alive, prism, sql, up_arguments

pytestmark = pytest.mark.slow

CRASH = """
def build_model(ctx):
    raise RuntimeError("no model today")


def train(model, ctx):
    ctx["telemetry"].report(loss=0, step=0)
"""
LAUNCH = """mutation($params: LaunchBackfillParams!) {
    launchPartitionBackfill(backfillParams: $params) { ... on LaunchBackfillSuccess { backfillId } }
}"""
BACKFILL = """query($id: String!) {
    partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill { status } }
}"""


@pytest.fixture
def up(tmp_path, dev_corpus):
    (tmp_path / "corpus.parquet").symlink_to(dev_corpus)
    # Neither may reach the daemon from the folder that the operator happens to be in.
    (tmp_path / ".env").write_text("PRISM_PROFILE=live\n")
    (tmp_path / "harness.py").write_text("raise ImportError('an unrelated module')\n")
    with Up(
        tmp_path,
        **{**QUICK, "source_screens": True},
        dev_epoch_seconds=20,
        dataset_path="corpus.parquet",
    ) as running:
        yield running


def assert_one_line(done, *words):
    assert (done.returncode, done.stdout) == (1, "")
    [line] = done.stderr.splitlines()
    assert all(word in line for word in words), line


def answers(up):
    with contextlib.suppress(httpx.TransportError):
        return up.get("/v1/status")


@pytest.mark.timeout(1800)
def test_a_post_reaches_its_leaf_untouched_and_ctrl_c_stops_everything(up):
    up.wait_until_ready()
    assert up.get(f"{up.ui_url}/server_info")["dagster_version"] == dg.__version__
    public_key = up.get("/v1/status")["public_key"]
    miner = Keypair.generate()
    submission_id = up.post(miner, toy())
    detail = f"/v1/submissions/{submission_id}"

    [api] = [each for each in up.descendants if is_alive(each) and "--host" in each.cmdline()]
    api.kill()
    up.wait_for("its restart", lambda: "the api process ended" in up.printed() and answers(up))

    second = prism(up.folder, *up_arguments(*free_ports(2)))
    assert_one_line(second, "already running", str(up.home))

    def ended():
        row = up.get(detail)["submission"]
        return row if row["status"] in ("terminated", "failed", "rejected") else None

    up.wait_for("a pod", lambda: up.get(detail)["submission"]["status"] == "running" or ended())
    assert sql(up.folder, "select id from submissions") in ([], [{"id": submission_id}])
    row = up.wait_for("the run's end", ended)
    assert row["status"] == "terminated", row

    def paid():
        weights = up.get("/v1/weights/latest")
        return weights if weights["hotkey_weights"] and weights["leaves"] else None

    weights = up.wait_for("a winner", paid)
    assert weights["hotkey_weights"] == {to_ss58(miner.hotkey): 1.0}
    [body] = [leaf for leaf in weights["leaves"] if leaf["miner_hotkey"] == miner.hotkey]
    score, signature = body["score_or_absence"]["score"]["value"], body["challenge_sig"]
    assert score > 0
    leaf = Leaf(miner.hotkey, body["epoch"], Score(score), bytes.fromhex(signature))
    assert verify_leaf(public_key, leaf)

    query = f"""
        select leaves.score, id from leaves join submissions using (miner_hotkey, score)
        where signature = '{signature}' and delivered
    """
    rows = up.wait_for("the leaf in the lake", lambda: sql(up.folder, query))
    assert rows == [{"score": score, "id": submission_id}]
    for url in ("/v1/recipe", "/v1/status", "/v1/submissions", f"{detail}/events"):
        up.get(url)

    with dg.DagsterInstance.from_config(str(up.home / "dagster")) as dagster:
        runs = dagster.get_runs()
    assert [run.job_name for run in runs if run.is_failure] == [], up.output()
    jobs = {"open_round", "start_submission", "stage_exam", "finish_submission", "emit_epoch"}
    assert jobs <= {run.job_name for run in runs if run.is_success}
    assert "Traceback" not in up.output()
    lines = [line for log in up.home.glob("logs/*") for line in log.read_text().split("\n")[:-1]]
    story = [
        e["message"] for e in map(json.loads, lines) if e.get("submission_id") == submission_id
    ]
    assert {"step screen began", "step harvest began", "step score began"} <= set(story)
    assert "now terminated" in [message.partition(":")[0] for message in story]

    assert_a_backfill_covers_every_outcome(up, submission_id)
    assert up.output().count("Traceback") == up.output().count("miner| Traceback")

    up.note_descendants()
    assert len(up.descendants) >= 3
    up.process.send_signal(signal.SIGINT)
    assert up.process.wait(DEADLINE_S) == 0
    assert "Traceback" not in up.printed()
    deadline = time.monotonic() + 30
    while (left := list(filter(is_alive, up.descendants))) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert left == []
    for port in up.ports:
        socket.create_server(("127.0.0.1", port)).close()
    assert_the_seed_is_secret(up)


def graphql(up, query, **variables):
    answer = up.client.post(f"{up.ui_url}/graphql", json={"query": query, "variables": variables})
    return next(iter(answer.raise_for_status().json()["data"].values()))


def assert_a_backfill_covers_every_outcome(up, scored):
    """Launched as the UI launches it, and carried out by the daemon."""
    crashing = dataclasses.replace(toy(), patch=new_files_patch({ENTRY: CRASH}))
    others = {
        up.post(Keypair.generate(), toy("print('METRICS_JSON={}')")): "rejected",
        up.post(Keypair.generate(), crashing): "failed",
    }
    outcomes = {scored: "scored", **others}
    for id in others:
        up.wait_for(
            "its end",
            lambda id=id: up.get(f"/v1/submissions/{id}")["submission"]["status"] == outcomes[id],
        )
    selection = [{"path": ["run_metrics"]}, {"path": ["score"]}]
    launched = graphql(
        up, LAUNCH, params={"assetSelection": selection, "partitionNames": [*outcomes]}
    )

    def ended():
        status = graphql(up, BACKFILL, id=launched["backfillId"])["status"]
        return None if status == "REQUESTED" else status

    assert up.wait_for("the backfill's end", ended) == "COMPLETED_SUCCESS"
    with dg.DagsterInstance.from_config(str(up.home / "dagster")) as dagster:
        for asset, id in itertools.product(("run_metrics", "score"), outcomes):
            of_partition = dg.AssetRecordsFilter(dg.AssetKey(asset), asset_partitions=[id])
            [record] = dagster.fetch_materializations(of_partition, limit=1).records
            shown = record.asset_materialization.metadata
            if (asset, id) != ("run_metrics", scored):
                assert shown["outcome"].value == outcomes[id]
                assert shown["timeline"].records[0].data["stage"] == "queued"
                assert "cost_usd" in shown
            else:
                assert shown["bits_per_byte"].value > 0
        check = dg.AssetCheckKey(dg.AssetKey("run_metrics"), "all_answered")
        history = dagster.event_log_storage.get_asset_check_execution_history(check, limit=20)
    evaluated = [each for each in history if each.status.name != "PLANNED"]
    assert {(each.partition, each.status.name) for each in evaluated} == {(scored, "SUCCEEDED")}


def assert_the_seed_is_secret(up):
    with contextlib.closing(Platform(Settings(home=up.home)).store) as store, store.read() as tx:
        round = tx.rounds.get(1)
    files = [up.folder / "output", *up.home.glob("logs/*"), *up.home.glob("dagster/**/*")]
    places = {str(path): path.read_bytes() for path in files if path.is_file()}
    places["the API"] = b"".join(up.answers)

    def holding(text):
        return [place for place, content in places.items() if text in content]

    assert holding(round.commitment.encode()), "the search cannot see into Dagster's storage"
    seed = round.seed
    for form in (seed, seed.hex().encode(), base64.b64encode(seed), repr(seed)[2:-1].encode()):
        assert holding(form) == []


@pytest.mark.parametrize("taken", [0, 1], ids=["api", "ui"])
def test_a_taken_port_is_named_and_nothing_starts(tmp_path, taken):
    ports = free_ports(2)
    with socket.create_server(("127.0.0.1", ports[taken])):
        done = prism(tmp_path, *up_arguments(*ports))
    assert_one_line(done, f"cannot listen on 127.0.0.1:{ports[taken]}", "in use")
    assert not (tmp_path / ".prism" / "logs").exists()
