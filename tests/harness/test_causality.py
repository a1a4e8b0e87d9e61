import contextlib
import dataclasses
import math
import random

import numpy as np
import pytest

from harness.examiner.exam.candidate import Claimed, Span
from harness.examiner.exam.causality import check_causality, draw
from harness.protocol.causality import Causality


def texts(gain, count=8):
    """Every token is unique, and is honestly worth minus its id over a thousand."""
    spans = [Span(list(range(100 * n, 100 * n + 100)), 10) for n in range(count)]
    return [Claimed(span, gain - np.array(span.ids[10:]) / 1000, range(90)) for span in spans]


class Jails:
    """Each jail refuses to be probed on a token that it has already been shown."""

    positions = 0

    def __init__(self):
        self.opened = 0

    @contextlib.contextmanager
    def __call__(self):
        self.opened += 1
        self.shown = set()
        yield self

    def logprob_from_prefix(self, prefix, token):
        assert token == prefix[-1] + 1 and token not in self.shown
        self.shown.update(prefix)
        return -token / 1000

    def use_weights(self, name):
        return True

    def on_progress(self, done, total):
        pass


def test_every_scored_position_can_be_drawn_and_no_other():
    drawn = draw(texts(0, 2), 1000, random.Random(0))
    assert sorted(each.claim.span.ids[each.at] for each in drawn) == [
        *range(10, 100),
        *range(110, 200),
    ]


@pytest.mark.parametrize(
    ("gain", "probes", "jails"), [(0.019, 128, 1), (-1, 128, 1), (0.021, 512, 2)]
)
def test_a_gain_is_probed_further_in_another_jail_and_then_fails(gain, probes, jails):
    fresh = Jails()
    record, _ = check_causality(fresh, losses=texts(gain), choices=[], rng=random.Random(0))
    assert (len(record.loss_gaps), fresh.opened) == (probes, jails)
    assert np.mean(record.loss_gaps) == pytest.approx(gain)
    assert (record.finding() is not None) == (gain > 0.02)


@pytest.mark.parametrize(
    ("loss", "choice", "fails"),
    [
        ([0.4, -0.4], [0.2, -0.2], False),
        ([0.0], [0.3, -0.3], True),
        ([-100.0, None], [], True),
        ([], [None], True),
        ([], [], False),
    ],
)
def test_the_rule(loss, choice, fails):
    assert (Causality(loss_gaps=loss, choice_gaps=choice).finding() is not None) == fails


def test_a_pod_cannot_report_a_gap_that_is_not_a_number():
    with pytest.raises(ValueError, match="finite"):
        Causality(loss_gaps=[math.nan], choice_gaps=[])


@pytest.mark.slow
@pytest.mark.long
def test_an_honest_dropless_mixture_in_bf16_fails_under_one_audit_in_a_thousand(dev_corpus):
    import pyarrow.parquet

    from benchmarks.causality import failure_rate, mixture_gaps

    gaps = mixture_gaps(pyarrow.parquet.read_table(dev_corpus)["text"].to_pylist(), 8)
    assert failure_rate(gaps, 5000) < 0.001
    assert failure_rate([gap + 0.05 for gap in gaps], 500) > 0.99


def test_a_gain_at_key_tokens_alone_does_not_drown_in_the_mean():
    claims = texts(-0.01, 60)
    for claim in claims:
        claim.logprobs[:3] += 0.1
    keys = [dataclasses.replace(claim, checkable=range(3)) for claim in claims]
    assert (
        check_causality(Jails(), losses=claims, choices=[], rng=random.Random(0))[0].finding()
        is None
    )
    record, _ = check_causality(Jails(), losses=claims, choices=[], keys=keys, rng=random.Random(0))
    assert "key tokens" in record.finding()


@pytest.mark.parametrize("nats", [0, 1, 5, 10, 20], ids=lambda nats: f"{nats} nats at a time")
@pytest.mark.slow
def test_the_sealed_check_catches_half_the_margin_99_times_in_100(nats):
    from benchmarks.causality import sealed_failure_rate

    rounding = 0.03 * np.random.default_rng(0).standard_t(4, 10_000)  # as wide as bf16's
    rounding = np.concatenate([rounding, -rounding])
    assert sealed_failure_rate(rounding, trials=50) == 0
    assert sealed_failure_rate(rounding, gain=0.008, nats=nats, trials=300) >= 0.99


def test_noise_hides_no_gain_on_the_sealed_text():
    gaps = np.random.default_rng(0).normal(0, 1, 16_384)
    assert Causality(loss_gaps=[], choice_gaps=[], sealed_gaps=gaps - gaps.mean()).finding()
