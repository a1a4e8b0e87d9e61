"""Each shortcut gives the plain path's numbers for fewer positions, or is dropped."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import GPT2Config, GPT2LMHeadModel

from harness.examiner.exam import sharing
from harness.examiner.exam.answers import answer_choices, answer_generations
from harness.examiner.exam.candidate import ON_CPU, Candidate, Span, batches
from harness.examiner.exam.sharing import share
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


class ForgetsWhenLong(Pretrained):
    def prism_prefill(self, ids):
        return super().prism_prefill(ids[:, -100:])


class HasLittleMemory(Pretrained):
    def prism_packed(self, ids, positions, mask):
        if ids.size(1) > 500:
            raise RuntimeError("out of memory")
        return super().prism_packed(ids, positions, mask)


LONG_STEMS = [(STEM * 20)[:length] + "?" for length in (300, 310, 320, 330, 900)]
LONG_QUESTIONS = [
    Choices(id=stem, pairs=[(stem, each) for each in (" the one", " the other", " a", "!")])
    for stem in LONG_STEMS
]
CONTEXT = sum(map(len, LONG_STEMS))


@pytest.fixture
def ask_long(monkeypatch):
    monkeypatch.setattr(sharing, "SHORT_ROW_TOKENS", 200)
    monkeypatch.setattr(sharing, "LONG_STEM_TOKENS", 100)

    def ask(model, offered):
        candidate = candidate_of(model)
        candidate.shortcuts = {"shared", *offered}
        answers = answer_choices(candidate, LONG_QUESTIONS)
        return [each for stem in LONG_STEMS for each in answers[stem].logprobs], candidate

    return ask


@pytest.mark.parametrize("offered", [["cache"], ["packed"], ["cache", "packed"]])
def test_a_long_context_is_read_once_for_all_its_choices(ask_long, offered):
    (short, quick), (plain, slow) = ask_long(gpt2(), offered), ask_long(gpt2(), [])
    assert short == pytest.approx(plain, abs=5e-3)
    assert CONTEXT < quick.positions < 1.15 * CONTEXT and slow.positions > 4 * CONTEXT
    assert len(quick.take_claims()) == len(plain)


def test_a_cache_that_is_wrong_only_when_long_is_dropped(ask_long):
    model = gpt2(ForgetsWhenLong)
    assert "cache" in shortcuts.offered(model)
    found, candidate = ask_long(model, ["cache"])
    assert found == pytest.approx(ask_long(model, [])[0], abs=5e-3)
    assert candidate.shortcuts == {"shared"}


def test_a_mask_that_is_too_large_for_one_context_still_serves_the_others(ask_long):
    found, candidate = ask_long(gpt2(HasLittleMemory), ["packed"])
    assert found == pytest.approx(ask_long(gpt2(), [])[0], abs=5e-3)
    assert candidate.positions < 1.15 * CONTEXT + 3 * 900 and candidate.first_error is None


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
