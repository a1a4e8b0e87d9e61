import hashlib
import json

import pytest
from tokenizers import Tokenizer as Backend
from tokenizers import decoders, models, normalizers

from harness.examiner.exam.encoding import encode_pair
from harness.examiner.tokenizer import PROBES, Tokenizer
from harness.protocol.report import RunFailed
from tests.harness.conftest import byte_level


def edited(tokenizer, edit):
    spec = json.loads(tokenizer.data)
    edit(spec)
    return Tokenizer(json.dumps(spec).encode(), source="hook", eos_token_id=None)


def test_the_fingerprint_is_over_the_ids_of_the_probes(tokenizer):
    listed = "".join(str(tokenizer.encode(probe)).replace(" ", "") + "\0" for probe in PROBES)
    assert tokenizer.report.fingerprint == hashlib.sha256(listed.encode()).hexdigest()
    assert byte_level([("h", "e")]).report.fingerprint != tokenizer.report.fingerprint


def test_the_card_flags_tokens_of_several_words(tokenizer):
    assert (tokenizer.report.card.probe_tokens_per_byte, tokenizer.report.card.flags) == (1, [])
    card = byte_level([("a", "Ġ"), ("aĠ", "b"), ("aĠ", "c")]).report.card
    assert (card.flags, card.vocab_max_token_bytes) == (["multiword_tokens"], 3)


def test_truncation_that_was_saved_with_it_is_ignored(tokenizer):
    cut = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    assert len(edited(tokenizer, lambda spec: spec.update(truncation=cut)).encode("a" * 9)) == 9


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda t: Tokenizer(b"{", source="hook", eos_token_id=None), "not a tokenizer.json"),
        (lambda t: Tokenizer(t.data, source="hook", eos_token_id=256), "eos_token_id"),
        (lambda t: edited(t, lambda s: s["model"]["vocab"].update(big=300_000)), "300001 entries"),
        (
            lambda t: edited(t, lambda s: s["model"]["vocab"].update({"a" * 2000: 256})),
            "characters",
        ),
        (lambda t: edited(t, lambda s: s["model"].update(dropout=0.1)), "dropout"),
        (lambda t: byte_level(normalizer=normalizers.Lowercase()), "unchanged"),
        (
            lambda t: byte_level(
                normalizer=normalizers.Sequence([normalizers.Replace("~", "~~~~")] * 6)
            ),
            "times as long",
        ),
    ],
)
def test_an_unfit_tokenizer_is_refused_with_the_cause(tokenizer, make, cause):
    with pytest.raises(RunFailed, match=cause):
        make(tokenizer)


def test_a_byte_bpe_that_adds_a_leading_space_round_trips(tokenizer):
    spaced = edited(tokenizer, lambda spec: spec["pre_tokenizer"].update(add_prefix_space=True))
    assert spaced.decode(spaced.encode("a b")) == " a b" and spaced.report.card.flags == []
    assert all(spaced.round_trips(spaced.encode(text), text) for text in ("a b", " a b", "  a"))
    assert not spaced.round_trips(spaced.encode("  a"), "a")
    assert [encode_pair(spaced, context, " c")[1] for context in ("a b", "")] == [0, 0]


def test_text_that_quotes_a_special_token_stays_text():
    """As Llama 2's is made: a space is put in front of each stretch between special tokens."""
    entries = ["<s>", "▁", *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary = {entry: number for number, entry in enumerate(entries)}
    backend = Backend(models.BPE(vocabulary, [], byte_fallback=True))
    backend.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    backend.add_special_tokens(["<s>"])
    text = "Use <s>this</s> tag."
    assert backend.decode(backend.encode(text).ids, skip_special_tokens=False) != text
    ours = Tokenizer(backend.to_str().encode(), source="tree", eos_token_id=None)
    assert 0 not in ours.encode(text) and ours.decode(ours.encode(text)) == text
    assert encode_pair(ours, "Use", " <s>this")[1] == 0
