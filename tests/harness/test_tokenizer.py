import hashlib
import json

import pytest
from tokenizers import normalizers

from harness.examiner.tokenizer import PROBES, Tokenizer, check_folder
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


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"tokenizer.py": 1}, "holds tokenizer.py"),
        ({f"{n}.json": 1 for n in range(13)}, "over 12 files"),
        ({"vocab.json": (8 << 20) + 1}, "8 MiB"),
    ],
)
def test_the_limits_on_a_tokenizer_folder(tmp_path, files, cause):
    for name, size in files.items():
        (tmp_path / name).write_bytes(bytes(size))
    with pytest.raises(RunFailed, match=cause):
        check_folder(tmp_path)
