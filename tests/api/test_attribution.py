import base64
import hashlib
import json
import re
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from prism_cli.commands.results import app
from prism_core.attribution import KERNELS, KERNELS_INIT
from prism_core.intake import DEV_PIN_ID, new_files_patch, read_zip, write_zip
from prism_core.lifecycle import Status
from prism_core.outcome import Score
from prism_core.screening.static import check_source
from prism_core.sr25519 import Keypair
from prism_examples import example_bundle, example_files
from prism_services.intake.zone_b import take_report
from prism_services.operations.attribution import plan_attribution
from tests.api.client import ADMIN, MINER, PATH, RIVAL, Client, refusal
from tests.prism_core.intake.samples import BUNDLE
from tests.prism_core.test_zone_b import body, scalar
from tests.support import pipeline

pytestmark = pytest.mark.slow

HYBRID = example_files("hybrid")
ENTRY = "nemo_automodel/components/models/hybrid/entry.py"
DELTA_NET = "nemo_automodel/components/models/hybrid/delta_net.py"
PACKAGE = KERNELS.replace("/", ".")[:-1]
FUSED = "def swiglu(gate, up):\n    return gate * gate.sigmoid() * up\n"
OWN_KERNELS = {
    KERNELS_INIT: HYBRID[KERNELS_INIT] + "\n\nfrom .fused import swiglu\n",
    KERNELS + "fused.py": FUSED,
}


def hybrid(changes):
    return replace(example_bundle("hybrid", DEV_PIN_ID), patch=new_files_patch(HYBRID | changes))


def submit(platform, changes=OWN_KERNELS):
    return pipeline.submit(platform, hybrid(changes), MINER.hotkey)


def ask(client, submission_id, data=b"", key=MINER, headers=None):
    path = f"{PATH}/{submission_id}/attribution"
    headers = client.signed(data, key=key, path=path) if key else headers
    return client.post(path, content=data, headers=headers)


def encoded(bundle):
    return base64.b64encode(write_zip(bundle)).decode()


def test_each_cell_swaps_the_kernels_and_is_accepted_by_the_intake(platform, client):
    parent = submit(platform, OWN_KERNELS | {"requirements.txt": "triton\n"})
    plan, files = ask(client, parent).json(), {}
    assert (plan["parent_submission_id"], plan["enqueued"]) == (parent, False)
    for run in plan["runs"]:
        archive = base64.b64decode(run["zip_base64"])
        assert client.submit(archive, key=Keypair.generate()).status_code == 202
        delta = platform.pin.check(read_zip(archive))
        assert check_source(delta) == []
        assert (run["entry"], run["files"]) == (delta.entry, sorted(delta.files))
        joined = b"".join(p.encode() + b"\0" + delta.files[p] + b"\xff" for p in run["files"])
        assert run["canonical_sha256"] == hashlib.sha256(joined).hexdigest()
        basis = f"prism-attribution-v1\0{parent}\0{run['cell']}\0{run['canonical_sha256']}"
        assert run["run_id"] == "attr_" + hashlib.sha256(basis.encode()).hexdigest()[:16]
        files[run["cell"]] = {path: text.decode() for path, text in delta.files.items()}
    assert files["a_sub_k_ref"].items() >= HYBRID.items()
    assert KERNELS + "fused.py" not in files["a_sub_k_ref"]
    assert files["a_ref_k_sub"].items() >= (example_files("dense") | OWN_KERNELS).items()
    assert DELTA_NET not in files["a_ref_k_sub"]
    assert files["a_ref_k_sub"]["requirements.txt"] == "triton\n"


def test_a_plan_is_as_private_as_its_patch(make_platform, admin_tokens):
    platform = make_platform(admin_tokens_file=admin_tokens, intake_auth="unsigned")
    client, parent = Client(platform), submit(platform)
    assert refusal(ask(client, parent, key=None)) == (403, "patch_not_public")
    assert refusal(ask(client, parent, key=RIVAL)) == (403, "hotkey_mismatch")
    assert refusal(ask(client, parent, key=None, headers={"Authorization": "Bearer x"}))[0] == 401
    assert ask(client, parent, key=None, headers=ADMIN).status_code == 200
    with platform.store.write() as tx:
        tx.submissions.update(parent, status=Status.TERMINATED)
    assert ask(client, parent, key=None).status_code == 200


def test_bad_requests(platform, client):
    parent = submit(platform)
    assert refusal(ask(client, "0" * 64)) == (404, "unknown_submission")
    for data in (b"{", b"[" * 100_000, b'{"reference": 1}', b'{"reference": "\\ud800"}'):
        assert refusal(ask(client, parent, data)) == (400, "invalid_json")
    for fields, expected in [
        ({"reference": "gpt"}, (400, "unknown_reference")),
        ({"reference_zip_base64": "é"}, (400, "zip_base64")),
        ({"submission_zip_base64": "AAAA"}, (400, "zip")),
        ({"submission_zip_base64": encoded(BUNDLE)}, (409, "tree_mismatch")),
        ({"reference_zip_base64": encoded(BUNDLE)}, (422, "no_reference_kernels")),
    ]:
        assert refusal(ask(client, parent, json.dumps(fields).encode())) == expected
    bare = pipeline.submit(platform, BUNDLE, RIVAL.hotkey)
    assert refusal(ask(client, bare, key=RIVAL)) == (422, "no_submission_kernels")


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({ENTRY: HYBRID[ENTRY] + f"from {PACKAGE} import scan\n"}, "`scan`"),
        ({ENTRY: HYBRID[ENTRY] + f"import {PACKAGE}.fused\n"}, "kernels.fused"),
        ({KERNELS + "fused.py": "from ...hybrid import delta_net\n" + FUSED}, "models.hybrid"),
        ({KERNELS_INIT: FUSED}, "`sliding_window_attention`"),
    ],
)
def test_a_cell_that_could_not_be_imported_is_refused(platform, client, changes, named):
    response = ask(client, submit(platform, OWN_KERNELS | changes))
    assert refusal(response) == (422, "invalid_cell")
    assert named in response.json()["error"]


def test_the_command_writes_both_cells(platform, tmp_path):
    arguments = [submit(platform), "--reference", "hybrid-delta", "--out", str(tmp_path / "cells")]
    done = CliRunner().invoke(
        app, ["attribution", *arguments], env={"PRISM_HOME": str(platform.home.root)}
    )
    assert done.exit_code == 0, done.exception
    cells = [read_zip(path.read_bytes()) for path in (tmp_path / "cells").iterdir()]
    assert [DELTA_NET in platform.pin.check(cell).files for cell in cells] == [True, True]


def run_cell(platform, changes):
    plan = plan_attribution(platform, parent := submit(platform, changes))
    with platform.store.write() as tx:  # so that only the cell trains
        tx.submissions.update(parent, status=Status.TERMINATED)
    return pipeline.run(platform, read_zip(base64.b64decode(plan.runs[1].zip_base64)))


def test_a_wrong_kernel_fails_its_cell_in_the_jail_at_build(platform):
    row = run_cell(platform, OWN_KERNELS | {KERNELS + "fused.py": FUSED.replace("* up", "+ up")})
    assert row.status is Status.FAILED
    assert re.match(r"crashed at stage build: .*kernel `swiglu` .* not match", row.error_detail)


@pytest.mark.long
def test_a_right_kernel_is_scored_and_a_report_on_it_changes_nothing(platform):
    row = run_cell(platform, OWN_KERNELS)
    assert (row.status, type(row.outcome)) == (Status.TERMINATED, Score), row
    measured = pipeline.metrics(platform, row.id)
    claims = {
        "miner.train.tokens_seen": scalar(measured["tokens_seen"] + 1),
        "miner.train.loss": scalar(measured["train_metrics"]["final_loss"]),
        "org.g2.piqa_acc": scalar(1),
    }
    receipt = take_report(platform.store, row.id, body(claims), signer=row.miner_hotkey)
    assert [r.reason for r in receipt.reasons] == ["org_namespace", "token_count_exceeds_observed"]
    assert (pipeline.row(platform, row.id), pipeline.metrics(platform, row.id)) == (row, measured)
