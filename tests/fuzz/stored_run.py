"""A real run's files, from the newest stored sample, cut down so that a case is quick."""

import functools
import io
import itertools
import json
import re
import tarfile

from eval_packs.groups import g7_inference_cost, g8_stability
from harness.protocol.trials import SweepAnswer, SweepRun, Timed, TimingAnswer, Workload
from tests.samples import backup_tar, samples


@functools.cache
def documents():
    """The evidence by file name, with one item of each kind of each group."""
    with tarfile.open(fileobj=io.BytesIO(backup_tar(samples()[-1]))) as archive:
        found = {
            name[1]: json.load(archive.extractfile(member))
            for member in archive
            if (name := re.fullmatch(r"home/evidence/\w+/run-\d+/(.+\.json)", member.name))
        }
    del found["manifest.json"]
    key, exam, responses = found["key.json"], found["exam.json"], found["responses.json"]

    def kind(entry):
        grid = entry["metric"], entry["stratum"], entry["length"]
        return grid if entry["length"] else (entry["group"], entry["kind"], entry.get("key_tokens"))

    key["entries"] = list({kind(entry): entry for entry in key["entries"]}.values())
    key["heldout"] = key["heldout"][:2]
    key["battery"]["g2_tasks"] = [each["task"] for each in key["entries"] if each["group"] == "g2"]
    asked = {each["id"] for each in key["entries"] + key["heldout"]} | {*key["trials"].values()}
    exam["requests"] = [each for each in exam["requests"] if each["id"] in asked]
    exam["fillers"] = {}
    answers = {id: answer for id, answer in responses["answers"].items() if id in asked}
    responses["answers"] = answers | {key["trials"]["g7"]: _timing(), key["trials"]["g8"]: _sweep()}
    for name, gaps in responses["causality"].items():
        responses["causality"][name] = gaps[:4]
    for point in answers[key["trials"]["g6"]]["points"]:
        point["losses"] = point["losses"][:2]
    key["curve_bytes"] = key["curve_bytes"][:2]
    found["training.json"]["telemetry"]["loss_series"] *= 2  # enough to look for spikes in
    return found


def _timing():
    """The sample's model is too simple to be timed, or to grow with its width."""
    short, long = (
        Timed(
            workload=Workload(rows=1, length=length, steps=8),
            prefill_s=1,
            steps_s=1,
            recall_nats=1,
            peak_bytes=length,
            watts=9,
        )
        for length in (128, g7_inference_cost.LONG)
    )
    untimed = {"workload": short.workload, "reason": "it failed"}
    return TimingAnswer(throughput=short, latency=[short, untimed, long]).model_dump(mode="json")


def _sweep():
    runs = [
        SweepRun(width=width, learning_rate=rate, n_params=int(100 * width), loss=5 - rate - width)
        for width, rate in itertools.product(g8_stability.WIDTHS, g8_stability.LEARNING_RATES)
    ]
    return SweepAnswer(runs=runs, stopped="no time").model_dump(mode="json")
