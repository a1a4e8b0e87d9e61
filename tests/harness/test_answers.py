"""The examiner's side of an exam, against models small enough to work out by hand."""

import math

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from harness.examiner.exam.answers import (
    answer_choices,
    answer_generations,
    answer_losses,
)
from harness.examiner.exam.candidate import Candidate, Span
from harness.examiner.exam.encoding import encode_pair
from harness.examiner.tokenizer import Tokenizer
from harness.protocol import claims
from harness.protocol.exam import Choices, Generate, Loss
from tests.harness.conftest import byte_level


class ScriptedJail:
    """Stands for a session. `number(prefix, target)` is its answer for one position."""

    def __init__(self, number):
        self.number = number
        self.shapes = []

    def send(self, kind, fields, payload):
        self.bounds = fields["bounds"]
        self.ids = np.frombuffer(payload, dtype=np.int32).reshape(len(self.bounds), -1).tolist()
        self.shapes.append((len(self.ids), len(self.ids[0])))

    def expect(self, *kinds):
        try:
            numbers = [
                self.number(row[:at], row[at])
                for row, (start, end) in zip(self.ids, self.bounds, strict=True)
                for at in range(start, end)
            ]
        except RuntimeError:
            return claims.Unanswered(kind="unanswered"), b""
        return claims.Answered(kind="answered"), np.array(numbers, dtype="<f4").tobytes()


def loaded(max_context):
    return claims.Loaded(kind="loaded", gpu_type="", max_context=max_context)


def candidate_of(tokenizer, number, max_context=None):
    return Candidate(ScriptedJail(number), tokenizer, loaded(max_context))


def test_trailing_space_moves_from_the_context_to_the_continuation(tokenizer):
    span, charge = encode_pair(tokenizer, "a b ", "c")
    assert (tokenizer.decode(span.ids[span.start :]), charge) == (" c", 0)


def test_an_answer_swallowed_by_the_join_is_tokenised_alone():
    tokenizer = byte_level(merges=[("a", "b")])
    span, charge = encode_pair(tokenizer, "xa", "b")
    assert (tokenizer.decode(span.ids[: span.start]), len(span.ids) - span.start) == ("xa", 1)
    assert charge == 0


@given(st.integers(2, 40), st.integers(1, 39), st.integers(1, 12))
def test_a_short_context_is_cut_from_the_left_and_every_token_is_scored(length, start, width):
    start = min(start, length - 1)

    def number(prefix, target):
        assert 1 <= len(prefix) <= width and prefix[-1] == target - 1
        return -target

    [found] = candidate_of(None, number, width).logprobs([Span(list(range(length)), start)])
    assert list(-found) == list(range(start, length))


def test_batches_hold_similar_lengths_and_answers_keep_their_order():
    jail = ScriptedJail(lambda prefix, target: -len(prefix))
    lengths = [3, 1025, 4, 1024, 5]
    found = Candidate(jail, None, loaded(None)).logprobs([Span([1] * n, n - 1) for n in lengths])
    assert [each[0] for each in found] == [1 - n for n in lengths]
    assert jail.shapes == [(3, 5), (2, 1025)]


@pytest.mark.parametrize("bad", [RuntimeError, math.nan, -math.inf, 0.5])
def test_a_choice_that_fails_loses_its_own_request_and_no_other(tokenizer, bad):
    def number(prefix, target):
        if target != tokenizer.encode("!")[0]:
            return -1.0
        if bad is RuntimeError:
            raise RuntimeError
        return bad

    requests = [
        Choices(id="bad", pairs=[("q", " a"), ("q", " !")]),
        Choices(id="good", pairs=[("q", " a"), ("q", " bcd")]),
    ]
    answers = answer_choices(candidate_of(tokenizer, number), requests, None)
    assert {name: answer.logprobs for name, answer in answers.items()} == {"good": [-2, -4]}


def test_text_that_does_not_round_trip_costs_eight_bits_a_byte():
    lossy = byte_level(normalizer=tokenizers.normalizers.Replace("z", ""))
    candidate = candidate_of(lossy, lambda prefix, target: -0.5)
    answers = answer_losses(candidate, [Loss(id="a", text="abc"), Loss(id="z", text="abzz")], None)
    assert answers["a"].nats == 1
    assert answers["z"].nats == pytest.approx(4 * 8 * math.log(2))
    [choice] = answer_choices(
        candidate, [Choices(id="c", pairs=[("q", " a"), ("q", " z")])], None
    ).values()
    assert choice.logprobs == pytest.approx([-1, -0.5 - 2 * 8 * math.log(2)])


@pytest.mark.parametrize(
    ("script", "until", "expected"),
    [
        (" café, and on", "word", " café,"),
        (' "Yes" she', "word", ' "Yes"'),
        (" abcdefghijklmnop", "word", " abcdefghijk"),
        ("\n a b\nc d", "line", "\n a b\n"),
    ],
)
def test_decoding_stops_once_the_word_or_line_has_closed(tokenizer, script, until, expected):
    ids = tokenizer.encode("Q" + script)
    candidate = candidate_of(tokenizer, lambda prefix, target: ids[len(prefix)])
    request = Generate(id="g", prompt="Q", until=until, max_tokens=12)
    assert answer_generations(candidate, [request], None)["g"].text == expected


def test_the_loss_on_spans_is_that_of_the_tokens_that_touch_them():
    tokenizer = byte_level(merges=[("Ġ", "B"), ("7", ".")])
    candidate = candidate_of(tokenizer, lambda prefix, target: -len(prefix))
    request = Loss(id="a", text="a Bé c 7.", spans=[(1, 4), (6, 8)])
    # The tokens are a, " B", two for é, " ", c, " " and "7."
    assert answer_losses(candidate, [request], None)["a"].span_nats == (1 + 2 + 3) + (6 + 7)


def test_a_pretrained_models_bos_opens_every_request_and_is_never_scored(tokenizer):
    opened = Tokenizer(tokenizer.data, source="tree", eos_token_id=None, bos_token_id=7)
    candidate = candidate_of(opened, lambda prefix, target: -1.0 if prefix[0] == 7 else -9.0)
    pairs = [("a", " b"), ("", "bc")]
    assert answer_choices(candidate, [Choices(id="c", pairs=pairs)], None)["c"].logprobs == [-2, -2]
    loss = answer_losses(candidate, [Loss(id="l", text="abc")], None)["l"]
    assert (loss.nats, loss.tokens) == (2, 2)
