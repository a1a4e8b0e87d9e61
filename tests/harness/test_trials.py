"""Timing and the sweep, with the examiner talking to the runner's own handlers in one process."""

import contextlib
import importlib
import json
import random
import shutil
import sys
from types import SimpleNamespace

import pynvml
import pytest
import torch
import torch.nn.functional as F

from eval_packs.groups import g7_inference_cost, g8_stability
from harness.examiner.exam import timing
from harness.examiner.exam.candidate import Candidate
from harness.examiner.exam.timing import answer_timing, predicted_peak
from harness.examiner.exam.trials import answer_sweep
from harness.examiner.gpu_sensor import open_sensor
from harness.protocol import claims
from harness.protocol.report import RunFailed
from harness.protocol.trials import Timed, Untimed, Workload
from harness.runner.answering import HANDLERS
from harness.runner.entry import build_model
from harness.runner.forward import Scorer
from harness.runner.served import Served
from tests.conftest import ROOT
from tests.harness.conftest import byte_level
from tests.support.toys import as_if_trained

pytestmark = pytest.mark.slow

VOCAB = 256
TEXTS = ["".join(random.Random(n).choices([*map(chr, range(33, 127))], k=400)) for n in range(8)]
TIMING = g7_inference_cost.timing_request("t", 0, "dev", TEXTS)
SWEEP = g8_stability.sweep_request("s", 0, "dev", ["the cat sat on the mat. "])


class InProcess:
    """Stands for a session, and for the runner's loop."""

    def __init__(self, served, calls_left):
        self.served, self.calls_left = served, calls_left

    def send(self, kind, fields, payload):
        self.calls_left -= 1
        if self.calls_left < 0:
            raise RunFailed("battery", "crashed", "the jail ended")
        self.request = json.loads(json.dumps({"kind": kind, **fields})), bytearray(payload)

    def expect(self, *kinds):
        try:
            reply = HANDLERS[self.request[0]["kind"]](self.served, *self.request)
        except (RuntimeError, TypeError):
            return claims.Unanswered(kind="unanswered"), bytearray()
        return claims.Answered(kind="answered"), bytearray(reply)


def candidate_of(model, *, build=None, max_context=None, calls=10_000):
    served = Served(model, Scorer(model), {}, build)
    served.scorer.look_for_head("cpu")
    loaded = claims.Loaded(kind="loaded", gpu_type="", max_context=max_context)
    return Candidate(InProcess(served, calls), byte_level(), loaded)


def buildable(make, **options):
    def build(overrides):
        ctx = {"seed": 1, "max_params": 20_000_000, "vocab_size": 2048, "seq_len": 128}
        return build_model(SimpleNamespace(build_model=make), ctx | overrides)

    return candidate_of(build({}).eval(), build=build, **options)


class Copier(torch.nn.Module):
    """Expects whatever followed the last two tokens before. It answers for the last position."""

    longest = 0

    def forward(self, ids):
        self.longest = max(self.longest, ids.shape[1])
        return self.predict(ids)[:, None]

    def predict(self, ids):
        matches = (ids[:, :-2] == ids[:, -2:-1]) & (ids[:, 1:-1] == ids[:, -1:])
        votes = torch.zeros(len(ids), VOCAB).scatter_add(1, ids[:, 2:], matches.float())
        return 8 * votes.clamp(max=1) + F.one_hot(ids, VOCAB).float().mean(1)


class Counter(Copier):
    """Every token moves its output, and it recalls nothing."""

    def predict(self, ids):
        return F.one_hot(ids, VOCAB).float().mean(1)


class LastEight(Copier):
    def predict(self, ids):
        return super().predict(ids[:, -8:])


class NoisyLastEight(LastEight):
    def predict(self, ids):
        return super().predict(ids) + 0.01 * torch.randn(len(ids), VOCAB)


class Cached(Copier):
    def prism_prefill(self, ids):
        return self.predict(ids), ids

    def prism_step(self, next_ids, state):
        return self.prism_prefill(torch.cat([state, next_ids], dim=1))


class CachedWrongWhenLong(Cached):
    def prism_step(self, next_ids, state):
        logits, state = super().prism_step(next_ids, state)
        return logits + (state.shape[1] > 200) * torch.arange(VOCAB) / 50, state


class CachedForgetful(Cached):
    """Close enough to agree with a Counter, though its steps see only eight tokens."""

    predict = Counter.predict

    def prism_step(self, next_ids, state):
        return super().prism_step(next_ids, state[:, -8:])


class CachedBroken(Cached):
    def prism_step(self, next_ids, state):
        raise RuntimeError("no kernel")


def at_lengths(*lengths):
    latency = [Workload(rows=1, length=length, steps=8) for length in lengths]
    return TIMING.model_copy(update={"latency": latency})


def results(answer):
    return [answer.throughput, *answer.latency]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=["dense", "hybrid"])
def reference(request, tmp_path, monkeypatch):
    for package in ROOT.glob("examples/*/nemo_automodel"):
        shutil.copytree(package, tmp_path / package.name, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    entry = importlib.import_module(f"nemo_automodel.components.models.{request.param}.entry")
    yield buildable(lambda ctx: as_if_trained(entry.build_model(ctx)))
    for name in [name for name in sys.modules if name.startswith("nemo_automodel")]:
        del sys.modules[name]


def test_the_reference_models_are_timed_and_swept(reference):
    answer = answer_timing(reference, TIMING)
    assert [type(result) for result in results(answer)] == [Timed] * 3
    metrics = g7_inference_cost.grade_timing(answer, reasoning=0.5) | g8_stability.grade_sweep(
        answer_sweep(reference, SWEEP)
    )
    measured = {key for key, metric in metrics.items() if metric.censored is None}
    assert measured == {
        g7_inference_cost.TOKENS_PER_S,
        g7_inference_cost.REASONING,
        g8_stability.STABILITY,
        g8_stability.SLOPE,
    }


@pytest.mark.parametrize(("model", "recalls"), [(Copier, True), (Counter, False)])
def test_recall_takes_more_than_being_moved_by_the_context(model, recalls):
    longest = answer_timing(candidate_of(model()), TIMING).latency[-1]
    assert (longest.recall_nats >= g7_inference_cost.MIN_RECALL_NATS) == recalls


@pytest.mark.parametrize("model", [LastEight, NoisyLastEight])
def test_a_model_that_ignores_its_context_is_not_timed(model):
    for result in results(answer_timing(candidate_of(model()), TIMING)):
        assert "ignores the first quarter" in result.reason


def test_no_length_is_tried_after_one_that_failed():
    class Fragile(Copier):
        def forward(self, ids):
            logits = super().forward(ids)
            if ids.shape[1] > 200:
                raise RuntimeError("out of memory")
            return logits

    model = Fragile()
    short, failed, skipped = answer_timing(candidate_of(model), at_lengths(128, 256, 512)).latency
    assert isinstance(short, Timed)
    assert failed.reason == "the model raised an error"
    assert skipped.reason.startswith("skipped after 256")
    assert model.longest == 256


def test_nothing_longer_than_the_models_context_is_sent():
    model = Copier()
    fitting, beyond = answer_timing(candidate_of(model, max_context=128), TIMING).latency
    assert (type(fitting), type(beyond), model.longest) == (Timed, Untimed, 128)


@pytest.mark.parametrize(
    ("model", "cached"),
    [
        (Cached, [True, True, True]),
        (CachedWrongWhenLong, [True, True, False]),
        (CachedForgetful, [False, False, False]),
        (CachedBroken, [False, False, False]),
    ],
)
def test_the_cached_path_is_timed_only_where_it_does_the_same_work(model, cached):
    answer = answer_timing(candidate_of(model()), TIMING)
    assert [result.cached for result in results(answer)] == cached


def test_the_peak_is_extrapolated_from_the_two_longest_lengths():
    assert predicted_peak({100: 500}, 400) == 2000
    assert predicted_peak({10: 1, 100: 500, 200: 700}, 400) == 1100
    assert predicted_peak({100: 500, 200: 300}, 400) == 300


@pytest.mark.parametrize(("free", "fits"), [(630_000, True), (590_000, False)])
def test_a_length_that_would_not_fit_is_never_allocated(monkeypatch, free, fits):
    model = Copier()  # takes 1000 bytes a token and keeps them until released, as CUDA does
    sensor = SimpleNamespace(
        watts=lambda: 300.0, used_bytes=lambda: 7e9 + 1000 * model.longest, free_bytes=lambda: free
    )
    held = []

    def empty_cache():
        held.append(model.longest)
        model.longest = 0

    monkeypatch.setattr(timing, "open_sensor", lambda gpu_type: contextlib.nullcontext(sensor))
    monkeypatch.setattr(torch.cuda, "empty_cache", empty_cache)
    *shorter, longest = answer_timing(candidate_of(model), at_lengths(64, 256, 512)).latency
    assert [(each.peak_bytes, each.watts) for each in shorter] == [(72_000, 300), (264_000, 300)]
    assert (isinstance(longest, Timed), max(held) >= 512) == (fits, fits)


def test_the_sensor_reads_the_jails_gpu_and_does_without_what_the_driver_lacks(monkeypatch):
    def unsupported(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlShutdown", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", lambda index: index)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetPowerUsage", lambda gpu: gpu * 100_000)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", unsupported)
    with open_sensor("H100") as sensor, open_sensor("") as on_cpu:
        assert (sensor.watts(), sensor.used_bytes(), on_cpu.watts()) == (200, None, None)
    monkeypatch.setattr(pynvml, "nvmlInit", unsupported)
    with open_sensor("H100") as sensor:
        assert sensor.watts() is None


def bigram(ctx):
    width = int(ctx.get("d_model", 8) * ctx.get("arch", {}).get("prism_width_multiplier", 1))
    return torch.nn.Sequential(torch.nn.Embedding(VOCAB, width), torch.nn.Linear(width, VOCAB))


def test_what_was_measured_outlives_the_jail():
    answer = answer_timing(candidate_of(Copier(), calls=25), TIMING)
    assert isinstance(answer.throughput, Timed)
    assert all("the jail failed: crashed" in result.reason for result in answer.latency)
    swept = answer_sweep(buildable(bigram, calls=3), SWEEP)
    assert (len(swept.runs), swept.stopped) == (3, "the jail failed: crashed")


def test_no_work_is_asked_for_once_time_is_up():
    candidate = buildable(bigram)
    candidate.deadline = 0
    assert answer_timing(candidate, TIMING).throughput.reason == "time ran out"
    assert answer_sweep(candidate, SWEEP).stopped == "time ran out"
    assert candidate.positions == 0


def test_texts_without_tokens_are_a_reason_and_not_a_crash():
    candidate, empty = buildable(bigram), {"texts": [""]}
    assert (
        "too short" in answer_timing(candidate, TIMING.model_copy(update=empty)).throughput.reason
    )
    assert "no tokens" in answer_sweep(candidate, SWEEP.model_copy(update=empty)).stopped


def test_runs_of_a_sweep_differ_only_by_width_and_learning_rate():
    request = SWEEP.model_copy(update={"learning_rates": [1e-3, 3e-3, 1e-3]})
    runs = answer_sweep(buildable(bigram), request).runs
    assert [run.n_params for run in runs] == [512 * 16 + 256] * 3 + [512 * 64 + 256] * 3
    assert runs[0].loss == runs[2].loss > runs[1].loss


def not_finite(ctx):
    model = bigram(ctx)
    torch.nn.init.constant_(model[1].bias, torch.nan)
    return model


@pytest.mark.parametrize(
    ("make", "reason"),
    [(lambda ctx: bigram({}), "does not grow"), (not_finite, "diverged"), (None, "not be built")],
)
def test_a_sweep_that_shows_nothing_scores_nothing(make, reason):
    candidate = buildable(make) if make else candidate_of(Copier())
    metrics = g8_stability.grade_sweep(answer_sweep(candidate, SWEEP)).values()
    assert [(metric.value, reason in metric.censored) for metric in metrics] == [(0, True)] * 2


class Lazy:
    """Stands for a tensor, and puts off its work, and all that is asked of it, to the very last."""

    def __init__(self, work):
        self._work = work

    def __getitem__(self, index):
        return Lazy(lambda: self._work()[index])

    def __getattr__(self, name):
        return lambda *args, **options: Lazy(lambda: getattr(self._work(), name)(*args, **options))

    def tobytes(self):
        return self._work().tobytes()


def test_work_that_a_lazy_result_puts_off_is_on_the_clock(monkeypatch):
    class Deferring(Cached):
        seconds = 0

        def prism_prefill(self, ids):
            def work():
                self.seconds += 1
                return self.predict(ids)

            return Lazy(work), ids

    model = Deferring()
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: model.seconds))
    for result in results(answer_timing(candidate_of(model), TIMING)):
        assert (result.cached, result.prefill_s, result.steps_s) == (True, 1, result.workload.steps)
