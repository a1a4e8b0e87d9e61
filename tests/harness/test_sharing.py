"""Each shortcut gives the plain path's numbers for fewer positions, or is dropped."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import GPT2Config, GPT2LMHeadModel

from harness.examiner.exam.answers import answer_choices, answer_generations, share
from harness.examiner.exam.candidate import ON_CPU, Candidate, Span, batches
from harness.protocol import claims
from harness.protocol.exam import Choices, Generate
from harness.runner import shortcuts
from harness.runner.served import Pretrained
from tests.harness.test_answers import ScriptedJail, loaded
from tests.harness.test_trials import candidate_of

pytestmark = pytest.mark.slow
STEM = "A question that is long enough to be worth sharing:"
QUESTIONS = [
    Choices(id="endings", pairs=[(STEM, " first one"), (STEM, " second"), (STEM, " first one")]),
    Choices(id="one token", pairs=[(STEM, "a"), (STEM, "b")]),
    Choices(id="contexts", pairs=[("The cat", " sat down."), ("The old dog", " sat down.")]),
    Choices(id="no stem", pairs=[("x", " one"), ("y", " two")]),
]
PROMPTS = [Generate(id=text, prompt=text, until="line") for text in (STEM, "x", "The cat")]


def gpt2(kind=Pretrained):
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=256, n_embd=16, n_layer=2, n_head=2, initializer_range=0.5)
    return kind(GPT2LMHeadModel(config)).eval()


def run_exam(model, offered):
    candidate = candidate_of(model)
    candidate.shortcuts = set(offered)
    answers = answer_choices(candidate, QUESTIONS, None)
    logprobs = [each for question in QUESTIONS for each in answers[question.id].logprobs]
    return logprobs, answer_generations(candidate, PROMPTS, None), candidate


@pytest.mark.parametrize("offered", [["shared"], ["shared", "packed"], ["cache"]])
def test_a_shortcut_changes_no_answer(offered):
    model = gpt2()
    assert shortcuts.offered(model) == ["shared", "packed", "cache"]
    (short, texts, quick), (plain, plain_texts, slow) = (
        run_exam(model, offered),
        run_exam(model, []),
    )
    assert short == pytest.approx(plain, abs=1e-3) and texts == plain_texts
    assert quick.positions < slow.positions and quick.shortcuts == set(offered)


class IgnoresTheMask(Pretrained):
    def prism_packed(self, ids, positions, mask):
        return self(ids)

    def prism_step(self, ids, state):
        return super().prism_step(ids, None)


class WrongWhenLong(Pretrained):
    def prism_packed(self, ids, positions, mask):
        return super().prism_packed(ids, positions.clamp(max=20), mask)


def test_a_shortcut_that_disagrees_is_dropped():
    assert shortcuts.offered(gpt2(IgnoresTheMask)) == ["shared"]
    model = gpt2(WrongWhenLong)
    short, _, candidate = run_exam(model, shortcuts.offered(model))
    assert candidate.shortcuts == {"shared", "cache"} and candidate.check_positions > 0
    assert short == pytest.approx(run_exam(model, [])[0], abs=1e-3)


@given(st.lists(st.lists(st.integers(0, 2), min_size=2, max_size=6), min_size=1, max_size=4))
def test_each_read_of_a_row_sees_exactly_its_own_prefix(texts):
    row = share([Span(ids, 1) for ids in texts], list(range(len(texts))))
    for ids, (columns, targets) in zip(texts, row.reads, strict=True):
        assert targets == ids[1:]
        for length, column in enumerate(columns, 1):
            seen = [at for at in range(column + 1) if row.endings[at] in (0, row.endings[column])]
            assert [(row.positions[at], row.ids[at]) for at in seen] == [*enumerate(ids[:length])]


@given(st.lists(st.integers(1, 3000), max_size=60))
def test_batches_hold_each_row_once_and_keep_to_their_size(lengths):
    found = batches(lengths, ON_CPU)
    assert sorted(index for batch in found for index in batch) == list(range(len(lengths)))
    for batch in found:
        assert len(batch) == 1 or len(batch) * max(lengths[i] for i in batch) <= ON_CPU.most_tokens


def test_after_memory_runs_out_no_batch_of_that_size_is_tried_again():
    class Small(ScriptedJail):
        def expect(self, *kinds):
            if len(self.ids) > 5:
                return claims.Unanswered(kind="unanswered", out_of_memory=True), b""
            return super().expect(*kinds)

    jail = Small(lambda prefix, target: -1.0)
    found = Candidate(jail, None, loaded(None)).logprobs([Span([1] * 101, 100)] * 80)
    assert np.concatenate(found).tolist() == [-1] * 80
    assert [rows for rows, _ in jail.shapes if rows > 5] == [20, 10]
