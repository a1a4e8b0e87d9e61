"""A competition with something of everything, put straight into the store."""

import difflib
import hashlib
import json
from unittest import mock

from prism_core import lifecycle
from prism_core.lifecycle import Status
from prism_core.outcome import Score
from prism_core.review import Finding, Verdict
from prism_core.screening.static.finding import StaticFinding
from prism_resources.clock import now_ms
from prism_resources.store.schema import bundles
from prism_services.emission.leaves import compose_leaves, deliver_leaves
from prism_services.foundations.rounds import observe_chain
from prism_services.foundations.rules import configured_rule
from prism_services.grading.measurements import labels_of, score_under
from prism_services.runs.steps import fail, reject
from prism_services.scoring.score import record_score
from tests.support.rescoring import CLEAN, add_reviewed, run_metrics
from tests.support.rows import ALICE, BOB, CAROL, add_row, whole_metrics
from tests.support.rows import _sample_metrics as sample_metrics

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


def graded(quality, **changes):
    """A whole exam's metrics at the live budget. `quality` runs from 0 to 1."""
    metrics = json.loads(sample_metrics()) | {"n_params": 975_505_408, "tokens_seen": 498_073_600}
    del metrics["audit_id"]
    battery, loss = metrics["battery"], round(1.1 - 0.1 * quality, 4)
    for number, key in enumerate(key for key in battery["metrics"] if ".g2." in key):
        right = round(200 * (battery["chance"][key] + 0.02 * number + 0.1 * quality))
        marks = {f"{ITEM}{n}": float(n < right) for n in range(200)}
        battery["metrics"][key] = {"value": right / 200, "clusters": marks}
    spent = [0, 0.001, 0.01, *(n / 8 for n in range(1, 9))]
    metrics["probe_curve"] = [
        metrics["probe_curve"][0]
        | {"spend_fraction": x, "probe_bits_per_byte": loss * (x + 0.001) ** -0.13}
        for x in spent
    ]
    metrics["budget"] |= {"steps": 19_850, "steps_cap": 20_000, "binding_cap": "flops"}
    metrics["budget"] |= {"flops_attested": 3e18, "flops_cap": 3e18, "spend_fraction": 1.0}
    metrics["budget"] |= {"wall_s": 9000, "wall_cap_s": 14_400}
    battery["unanswered"] = changes.pop("unanswered", 0)
    return metrics | {"bits_per_byte": loss} | changes


def add_ended(platform, hotkey, fault, message="it broke", **changes):
    """A run that failed with this fault or, with none, was rejected."""
    with platform.store.write() as tx:
        submission_id = add_row(tx, hotkey, status=Status.RUNNING, **changes)
        tx.slots.claim(hotkey, submission_id)
        row = tx.submissions.get(submission_id)
        fail(tx, row, fault, message, retry=False) if fault else reject(tx, row, {}, message)
    return submission_id


def crowd(platform):
    """Thirty entries with every outcome, a day apart. Returns their ids by label."""
    hotkeys = [hashlib.sha256(bytes([n])).hexdigest() for n in range(30)]
    for hotkey in hotkeys:
        platform.chain.register(hotkey)
    epoch, ids, free = begin(platform), {}, iter(hotkeys)

    def enter(label, add, *arguments, **more):
        at_ms = now_ms() - (30 - len(ids)) * 86_400_000
        with mock.patch("prism_resources.store.scores.now_ms", return_value=at_ms):
            more |= {"label": label, "created_at_ms": at_ms}
            ids[label] = add(platform, next(free), *arguments, **more)

    def waiting(platform, hotkey, **more):
        with platform.store.write() as tx:
            submission_id = add_row(tx, hotkey, **more)
            tx.submissions.wait(submission_id, "a free pod: see `prism doctor`")
        return submission_id

    for n in range(14):
        metrics = graded((n * 5 % 14 + n) / 26, unanswered=3 * (n == 1))
        loss = metrics["bits_per_byte"]
        enter(f"muon run {n}", add_measured, metrics, loss, bits_per_byte=loss)
    enter("a claim", add_measured, graded(1), None, bits_per_byte=1.0)
    cheat = Verdict.against([Finding("other", "`forward` read later tokens")], reviewer="audit")
    enter("disqualified", add_measured, graded(1), None, error_detail=cheat.rationale)
    enter("rejected", add_ended, None, "CAP_EXCEEDED: `build_model` made too many parameters")
    log = "error at stage train: `train` raised\n\nThe end of the log:\nZeroDivisionError"
    enter("own fault", add_ended, lifecycle.TRAIN_SCRIPT, log)
    for name in ("OPERATOR", "INSTALL_DEPS", "IN_EXAM", "PAYER", "CANCELLED", "LLM_INFRA"):
        enter(name.lower(), add_ended, getattr(lifecycle, name))
    for status in (each for each in Status if not each.is_final):
        enter(str(status), waiting, status=status)
    with platform.store.write() as tx:
        tx.audits.overrule(tx.runs.latest(ids["disqualified"]).id, cheat)
        tx.slots.settle(ids["disqualified"], lifecycle.SlotState.REJECTED)
        labels = tx.submissions.get(ids["disqualified"]).labels
        tx.scores.record(ids["disqualified"], Score(0), mode="benchmarks", labels=labels)
        for n, submission_id in enumerate(ids.values()):
            set_patch(tx, submission_id, ["import torch", f"LEARNING_RATE = {n + 1}e-4"])
    compose_leaves(platform, epoch)
    deliver_leaves(platform, platform.gateway, epoch)
    return ids
