import random
import threading

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import models, normalizers, pre_tokenizers, trainers

from harness.examiner.exam.encoding import Encoder, encode_pair
from harness.examiner.exam.fitting import Fitter
from harness.examiner.tokenizer import Tokenizer
from harness.protocol.exam import Choices, Excerpt, Generate, Haystack

WORDS = ["river", "a", "stone", "under", "lantern", "of", "café", "1987", "slowly", "the"]
RNG = random.Random(0)
POOL = [" ".join(RNG.choices(WORDS, k=RNG.randint(6, 20))) + "." for _ in range(60)]
FILLERS = {"prose": POOL, "empty": [], "blank": [""]}
EVIDENCE = [(0.0, "FIRST"), (0.25, "SECOND"), (0.25, "THIRD"), (0.8, "FOURTH"), (1.0, "LAST")]
BARE = "Read: FIRST SECOND THIRD FOURTH LAST"
TAIL = "\nQuestion: which?\nAnswer:"


def haystack(tokens, **changes):
    fields = {"head": "Read: ", "evidence": EVIDENCE, "filler": "prose", "separator": " "}
    return Haystack(tokens=tokens, first=7, **{**fields, **changes})


class Watched:
    """Notes the length of each text that it encodes."""

    def __init__(self, encode):
        self._encode, self.lengths = encode, []

    def encode(self, text):
        self.lengths.append(len(text))
        return self._encode(text)


@pytest.fixture(scope="module")
def bpe():
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=280, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(POOL, trainer)
    return Tokenizer(backend.to_str().encode(), source="hook", eos_token_id=None)


@pytest.fixture(params=["tokenizer", "bpe"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("tokens", [256, 4096, 65536])
def test_a_haystack_has_no_room_for_another_piece_after_few_encodes(either, tokens):
    watched = Watched(either.encode)
    prefix = Fitter(watched, FILLERS).prefix(haystack(tokens), TAIL)
    following = POOL[(7 + prefix.count(".")) % len(POOL)]
    assert 0 <= tokens - len(either.encode(prefix + TAIL)) < len(either.encode(f" {following}"))
    assert sum(length > 1000 for length in watched.lengths) <= 3


def test_another_question_on_the_same_haystack_needs_no_long_encode(bpe):
    watched = Watched(bpe.encode)
    fitter = Fitter(watched, FILLERS)
    fitter.prefix(haystack(4096), TAIL)
    watched.lengths.clear()
    fitter.prefix(haystack(4096), TAIL.replace("which", "whose"))
    assert 0 < max(watched.lengths) < 1000


def test_evidence_keeps_its_order_and_depth(tokenizer):
    prefix = Fitter(tokenizer, FILLERS).prefix(haystack(16384), TAIL)
    places = [prefix.index(text) for _, text in EVIDENCE]
    assert places == sorted(places)
    depths = [depth for depth, _ in EVIDENCE]
    assert [place / len(prefix) for place in places] == pytest.approx(depths, abs=0.02)
    assert prefix.startswith(f"Read: FIRST {POOL[7]} {POOL[8]}")


@pytest.mark.parametrize("fit", [haystack(10), haystack(4096, filler="empty")])
def test_evidence_is_whole_when_no_filler_can_go_in(tokenizer, fit):
    assert Fitter(tokenizer, FILLERS).prefix(fit, TAIL) == BARE


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: [],
        lambda text: [0],
        lambda text: [0] * (len(text) // 1000),
    ],
)
@pytest.mark.parametrize("fit", [haystack(2048), Excerpt(tokens=2048, head="", body="ab" * 10**5)])
def test_a_tokenizer_that_compresses_without_end_gets_32_characters_a_token(encode, fit):
    watched = Watched(encode)
    prompt = Fitter(watched, FILLERS).prefix(fit, TAIL) + TAIL
    assert 31 * 2048 < len(prompt) <= 32 * 2048
    assert max(watched.lengths) < 33 * 2048
    assert sum(length > 1000 for length in watched.lengths) < 30


def test_a_tokenizer_that_gives_up_on_long_texts_is_given_sentences_or_else_32_characters_a_token():
    fitter = Fitter(Watched(lambda text: [0] * (len(text) if len(text) < 500 else 0)), FILLERS)
    prompt = fitter.prefix(haystack(2048), TAIL) + TAIL
    assert 1900 < len(prompt) == len(fitter.encode(prompt)) <= 2048
    unbroken = Excerpt(tokens=2048, head="", body="ab" * 10**5)
    assert 31 * 2048 < len(fitter.prefix(unbroken, TAIL) + TAIL) <= 32 * 2048


def test_filler_with_no_text_still_ends(tokenizer):
    fit = haystack(128, filler="blank", separator="")
    assert Fitter(tokenizer, FILLERS).prefix(fit, TAIL) == "Read: FIRSTSECONDTHIRDFOURTHLAST"


@pytest.mark.parametrize("tokens", [512, 16384])
def test_an_excerpt_loses_its_middle_and_keeps_both_ends(either, tokens):
    body = " ".join(POOL * 30)
    prefix = Fitter(either, {}).prefix(Excerpt(tokens=tokens, head="Read: ", body=body), TAIL)
    opening, closing = prefix.removeprefix("Read: ").split("\n")
    assert body.startswith(opening) and body.endswith(closing)
    assert abs(len(opening) - len(closing)) <= 1
    assert tokens - 4 <= len(either.encode(prefix + TAIL)) <= tokens


@pytest.mark.parametrize(("tokens", "expected"), [(512, "Read: a short text"), (8, "Read: ")])
def test_an_excerpt_is_never_padded_and_keeps_its_head(tokenizer, tokens, expected):
    fit = Excerpt(tokens=tokens, head="Read: ", body="a short text")
    assert Fitter(tokenizer, {}).prefix(fit, TAIL) == expected


@pytest.fixture(scope="module", params=["byte level", "prepends", "spans words", "unigram"])
def any_kind(request):
    is_unigram = request.param == "unigram"
    backend = tokenizers.Tokenizer(models.Unigram() if is_unigram else models.BPE(unk_token="?"))
    if request.param == "byte level":
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    elif request.param == "prepends":
        backend.normalizer = normalizers.Prepend("▁")
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    elif is_unigram:
        backend.pre_tokenizer = pre_tokenizers.Metaspace()
    shape = {"vocab_size": 90, "special_tokens": ["?"], "show_progress": False}
    trainer = (
        trainers.UnigramTrainer(unk_token="?", **shape)
        if is_unigram
        else trainers.BpeTrainer(**shape)
    )
    backend.train_from_iterator([*POOL, TAIL], trainer)
    return lambda text: backend.encode(text).ids


@given(st.lists(st.sampled_from([*POOL[:6], " ", " ", "\n", "\n\n", "a", TAIL]), max_size=12))
def test_a_text_has_the_same_tokens_sentence_by_sentence_as_whole(any_kind, pieces):
    text = "".join(pieces)
    assert Fitter(Watched(any_kind), {}).encode(text).tolist() == any_kind(text)


def test_a_long_haystack_costs_the_tokenizer_a_small_part_of_its_length(bpe):
    watched = Watched(bpe.encode)
    fitter = Fitter(watched, FILLERS)
    text = fitter.prefix(haystack(65536), TAIL) + TAIL
    assert fitter.encode(text).tolist() == bpe.encode(text)
    assert sum(watched.lengths) < len(text) / 5


def test_long_requests_are_encoded_in_another_thread_and_as_they_would_be_whole(bpe, monkeypatch):
    question = Choices(id="q", pairs=[(TAIL, " river"), (TAIL, "slowly")], fit=haystack(4096))
    prompt = Generate(id="p", prompt=TAIL, fit=haystack(2048))
    long, shorter = (Fitter(bpe, FILLERS).prefix(each.fit, TAIL) for each in (question, prompt))
    whole = [encode_pair(bpe, long + TAIL, choice) for _, choice in question.pairs]
    whole_prompt, threads, encode = bpe.encode(shorter + TAIL), set(), bpe.encode
    monkeypatch.setattr(
        bpe, "encode", lambda text: threads.add(threading.get_ident()) or encode(text)
    )
    with (encoder := Encoder(bpe, FILLERS)).preparing([question, prompt]):
        assert (encoder.choices(question), encoder.prompt(prompt)) == (whole, whole_prompt)
    assert threads and threading.get_ident() not in threads
