"""A competition with something of everything, put straight into the store."""

import difflib

from prism_core.lifecycle import Status
from prism_core.review import Finding, Verdict
from prism_core.screening.static.finding import StaticFinding
from prism_resources.store.schema import bundles
from prism_services.emission.leaves import compose_leaves, deliver_leaves
from prism_services.foundations.rounds import observe_chain
from prism_services.foundations.rules import configured_rule
from prism_services.grading.measurements import labels_of, score_under
from prism_services.runs.steps import reject
from prism_services.scoring.score import record_score
from tests.support.rescoring import CLEAN, add_reviewed, run_metrics
from tests.support.rows import ALICE, BOB, CAROL, add_row, whole_metrics

HTML = """<img src=x onerror="document.title='ran'"><script>document.title='ran'</script>"""
LABEL = f"</title>{HTML}{'W' * 100}"
FILE = "model/<b>net.py"
SOURCE = ["import os", f"PAGE = '''</pre>{HTML}'''", f"WIDE = {'1' * 300}"]
ITEM = "g2/piqa/secret-row"


def patch_of(lines, path=FILE):
    hunks = difflib.unified_diff([], lines, "/dev/null", f"b/{path}", lineterm="")
    return "\n".join([f"diff --git a/{path} b/{path}", "new file mode 100644", *hunks, ""]).encode()


def set_patch(tx, submission_id, lines):
    patch = patch_of(lines)
    tx.connection.execute(
        bundles.update().filter_by(submission_id=submission_id).values(patch=patch)
    )


def measured(right, *, of=100, losses=(4.0, None, 2.5, 2.0), **flags):
    metrics = run_metrics(right / of, 2.0, **flags)
    marks = {f"{ITEM}{n}": float(n < right) for n in range(of)}
    metrics["battery"]["metrics"]["org.g2.piqa_acc"]["clusters"] = marks
    series = [{"step": step, "loss": loss} for step, loss in enumerate(losses)]
    return {**metrics, "n_params": 205_120, "telemetry": {"loss_series": series}}


def add_measured(platform, hotkey, metrics, sealed_loss=1.0, **changes):
    """Scored by the rule in force. `score` itself would also stage the pin."""
    submission_id = add_reviewed(platform, hotkey, metrics, **changes)
    with platform.store.write() as tx:
        rule = configured_rule(platform.settings, tx)
        scored = score_under(rule, submission_id, metrics, CLEAN, require_private=False)
        labels = labels_of(tx.submissions.get(submission_id).profile, whole_metrics(metrics), CLEAN)
        tx.submissions.move(submission_id, Status.TERMINATED)
        labels = labels.model_copy(update={"verified": sealed_loss is not None})
        record_score(tx, submission_id, rule, scored, labels, sealed_loss)
    return submission_id


def begin(platform):
    for hotkey in (ALICE, BOB, CAROL):
        platform.chain.register(hotkey)
    platform.chain.advance()
    return observe_chain(platform, platform.chain).epoch


def fill(platform):
    """Bob scores best, but around the meter, so Alice is paid."""
    epoch = begin(platform)
    ids = {
        "paid": add_measured(platform, ALICE, measured(60), label=LABEL),
        "unattested": add_measured(platform, BOB, measured(70, attested=False), label="around"),
    }
    finding = StaticFinding.at("MissingTelemetryHooks", FILE, 2, f"It says {HTML}")
    verdict = Verdict.against([Finding(finding.code, str(finding))], reviewer="static rules")
    with platform.store.write() as tx:
        ids["rejected"] = add_row(tx, CAROL, status=Status.SIMILARITY, label="turned away")
        tx.runs.save_verdict(ids["rejected"], None, verdict)
        detail = {"findings": [finding.model_dump(mode="json")]}
        reject(tx, tx.submissions.get(ids["rejected"]), detail, verdict.rationale)
        ids["queued"] = add_row(tx, "d4" * 32, label="patient")
        tx.submissions.wait(ids["queued"], f"a free pod {HTML}")
        for submission_id in ids.values():
            set_patch(tx, submission_id, SOURCE)
    compose_leaves(platform, epoch)
    deliver_leaves(platform, platform.gateway, epoch)
    return ids
