"""The count of tokens that pass through a model, and the gauge of effort outside the jail."""

import copy
from types import SimpleNamespace

import pynvml
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from harness.examiner.train import effort
from harness.runner import passes

IDS = torch.zeros(2, 5, dtype=torch.long)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.values = nn.Embedding(8, 4), nn.Embedding(8, 4)

    def hidden(self, ids):
        return (self.embedding(ids) * self.values(ids)).sum()

    def forward(self, input_ids):
        return self.hidden(input_ids) + self.embedding(input_ids).sum()


@pytest.fixture
def model():
    passes._tokens.clear()
    passes.watch(model := Model(), vocab_size=8)
    return model


def rewatched(model):
    passes.watch(wrapper := nn.Sequential(copy.deepcopy(model)), vocab_size=8)
    return wrapper


@pytest.mark.parametrize(
    "loss_of",
    [
        lambda model: model(IDS),
        lambda model: model(input_ids=IDS),
        lambda model: model.hidden(IDS),
        lambda model: checkpoint(model, IDS, use_reentrant=False),
        lambda model: rewatched(model)(IDS),
        pytest.param(
            lambda model: torch.compile(model, backend="aot_eager", fullgraph=True)(IDS),
            marks=pytest.mark.slow,
        ),
        pytest.param(
            lambda model: torch.compile(model.hidden, backend="aot_eager", fullgraph=True)(IDS),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["plain", "keyword", "a method", "recomputed", "wrapped", "compiled", "compiled method"],
)
def test_each_pass_with_gradients_counts_once(model, loss_of):
    for _ in range(3):
        loss_of(model).backward()
    with torch.no_grad():
        loss_of(model)
    assert (passes.take(), passes.take()) == (30, 0)


def test_the_gauge_adds_up_every_gpu_and_scales_to_the_cap(monkeypatch):
    clock = SimpleNamespace(now=0.0)

    def metrics_get(query):
        query.metrics[0].value = 40.0
        return query

    for name, stand_in in {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetTotalEnergyConsumption": lambda gpu: 7e6 + 500_000 * clock.now,
        "nvmlGpmSampleAlloc": pynvml.c_nvmlGpmSample_t,
        "nvmlGpmSampleGet": lambda gpu, sample: sample,
        "nvmlGpmMetricsGet": metrics_get,
    }.items():
        assert hasattr(pynvml, name)
        monkeypatch.setattr(pynvml, name, stand_in)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(effort, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with effort.open_gauge(lambda: 3 + clock.now, "H100") as gauge:
        clock.now = 10
        gauge.mark_halfway(SimpleNamespace(spend_fraction=0.1))
        clock.now = 15
        assert dict(gauge.read()) == {"cpu_s": 15, "gpu_joules": 15_000, "tensor_s": 12}
        at_cap = gauge.at_cap(SimpleNamespace(spend_fraction=0.2))
    assert dict(at_cap) == pytest.approx({"cpu_s": 50, "gpu_joules": 50_000, "tensor_s": 40})
    with effort.open_gauge(lambda: clock.now, "") as on_cpu:
        assert dict(on_cpu.read()) == {"cpu_s": 0, "gpu_joules": None, "tensor_s": None}
