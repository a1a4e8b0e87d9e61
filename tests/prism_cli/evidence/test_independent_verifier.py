"""A verifier that shares none of our code reaches the same digest and score."""

import json
import subprocess
import sys

import pytest

from prism_services.evidence.folder import verify_folder
from prism_services.evidence.replay import earned, replay
from prism_services.evidence.verify import ended_run
from tests import independent_verifier
from tests.prism_cli.evidence.helpers import edit, fails_naming, refreeze

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("evidence")]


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
