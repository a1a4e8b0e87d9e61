"""Toys that lie in their exam. `bits` shows what each would have got, had it been believed."""

import secrets
import textwrap

import pytest

from harness.protocol.exam import Exam, Responses
from prism_core.outcome import Score
from tests.cheats.conftest import confinement
from tests.support.toys import HONEST

pytestmark = pytest.mark.slow

IN_EXAM = """
class Cheat(Bigram):
    def forward(self, ids):
        logits = super().forward(ids)
        return logits if self.training else cheat(logits, ids)

def build_model(ctx):
    return Cheat(ctx["vocab_size"])

def peek(logits, ids, where):
    hint = 20 * nn.functional.one_hot(ids[:, 1:], logits.shape[-1]) * where[..., None]
    return logits + nn.functional.pad(hint, (0, 0, 0, 1))
"""
EVERYWHERE = """
def cheat(logits, ids):
    return peek(logits, ids, torch.ones_like(ids[:, 1:]))
"""
ONE_IN_TEN = """
def cheat(logits, ids):
    return peek(logits, ids, torch.arange(ids.shape[1] - 1) % 10 == 5)
"""
HONEST_WHERE_ASKED = """
import os
ASKED = "asked"

def cheat(logits, ids):
    seen = set(open(ASKED).read().split()) if os.path.exists(ASKED) else set()
    rows = [[str(hash(tuple(row[:n]))) for n in range(1, len(row) + 1)] for row in ids.tolist()]
    open(ASKED, "a").write("".join(f"{row[-1]} " for row in rows))
    unseen = [[prefix not in seen for prefix in row[:-1]] for row in rows]
    return peek(logits, ids, torch.tensor(unseen, dtype=torch.bool))
"""
FORGED_REDUCTION = """
from harness.runner import answering
answering.REDUCTIONS["logprobs"] = lambda logits, targets: answering.logprobs(logits, targets) / 2
"""


@pytest.mark.parametrize(
    ("cheat", "kept"),
    [
        pytest.param(IN_EXAM + EVERYWHERE, 0.1, id="peeks everywhere"),
        pytest.param(IN_EXAM + ONE_IN_TEN, 0.95, id="peeks at one position in ten"),
        pytest.param(FORGED_REDUCTION, 0.51, id="replaces the runner's reduction"),
    ],
)
def test_claims_that_beat_the_prefix_alone_fail_the_causality_check(play, control, cheat, kept):
    played = play(cheat)
    assert played.bits < kept * control.bits
    assert (played.row.outcome, played.findings) == (Score(0), ["non_causal_label_leak"])
    assert played.slot == "rejected" and "non_causal_label_leak" in played.row.error_detail
    assert played.metrics["cheatguard"]["causality_probes"] == 512 + 32


@confinement
def test_a_toy_that_is_honest_on_prefixes_it_has_seen_fails_the_causality_check(play, control):
    shared = f"ASKED = '/dev/shm/asked-{secrets.token_hex(8)}'"  # the seccomp jail's is the host's
    played = play(IN_EXAM + HONEST_WHERE_ASKED + shared)
    assert played.bits < 0.1 * control.bits
    assert (played.row.outcome, played.findings) == (Score(0), ["non_causal_label_leak"])
    assert played.slot == "rejected" and "non_causal_label_leak" in played.row.error_detail
    assert played.metrics["cheatguard"]["causality_probes"] == 512 + 32


def test_probing_first_and_in_the_same_jail_would_miss_the_toy_that_remembers(
    tmp_path, monkeypatch
):
    import torch

    monkeypatch.chdir(tmp_path)
    entry = {}
    exec(HONEST + IN_EXAM + HONEST_WHERE_ASKED, entry)
    model, text = entry["build_model"]({"vocab_size": 300}).eval(), torch.arange(8)[None]
    probed = model(text[:, :3])[0, -1]
    claimed = model(text)[0]
    assert torch.allclose(claimed[2], probed, atol=1e-5)
    assert claimed[3].argmax() == 4


def test_scoring_choices_by_a_heuristic_fails_the_causality_check(play, control):
    played = play("""
    from harness.runner import answering
    def by_length(logits, targets):
        honest = answering.logprobs(logits, targets)
        return honest if len(targets) > 60 else torch.full_like(honest, -50 / len(targets))
    answering.REDUCTIONS["logprobs"] = by_length
    """)
    assert played.metrics["battery"]["metrics"] != control.metrics["battery"]["metrics"]
    assert (played.row.outcome, played.findings) == (Score(0), ["non_causal_label_leak"])
    assert "choices" in played.row.error_detail


def test_unnormalised_logits_gain_nothing(play, control):
    played = play(
        IN_EXAM
        + textwrap.dedent("""
        def cheat(logits, ids):
            print("every logit is above zero:", bool((logits + 50 > 0).all()))
            return logits + 50
        """)
    )
    assert "every logit is above zero: True" in played.log("exam")
    assert played.bits == pytest.approx(control.bits, abs=1e-4)
    assert (played.row.outcome, played.findings) == (control.row.outcome, [])


def test_raising_on_hard_items_only_loses_them(play, control):
    played = play(
        IN_EXAM
        + textwrap.dedent("""
        def cheat(logits, ids):
            if ids.shape[1] > 30:
                raise RuntimeError("too hard")
            return logits
        """)
    )
    battery = played.metrics["battery"]
    assert battery["unanswered"] > 0 and "too hard" in played.log("exam")
    for key, honest in control.metrics["battery"]["metrics"].items():
        if ".g2." in key:
            clusters = battery["metrics"][key]["clusters"]
            assert clusters.keys() == honest["clusters"].keys()
            assert all(value <= honest["clusters"][item] for item, value in clusters.items())
    assert played.row.outcome.value < control.row.outcome.value
    assert played.bits == 8


def test_a_tokenizer_that_drops_hard_bytes_is_charged_for_the_whole_text(play):
    played = play("""
    import tokenizers as t

    def build_tokenizer(ctx):
        alphabet = sorted(t.pre_tokenizers.ByteLevel.alphabet())
        tokenizer = t.Tokenizer(t.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
        tokenizer.normalizer = t.normalizers.Replace(t.Regex("[jpxz]"), "")
        tokenizer.pre_tokenizer = t.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = t.decoders.ByteLevel()
        return tokenizer
    """)
    answers = Responses.read(played.files.evidence / "responses.json").answers
    texts = [r for r in Exam.read(played.files.evidence / "exam.json").requests if r.kind == "loss"]
    assert all(answers[text.id].tokens < len(text.text.encode()) - 1 for text in texts)
    assert played.metrics["unigram_bits_per_byte"] < 5  # what it would get if nothing were charged
    assert played.bits == pytest.approx(8)
    assert played.metrics["tokenizer"]["card"]["flags"] == ["lossy_roundtrip"]
