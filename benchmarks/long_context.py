"""What G5 costs at `live` size with gpt2's tokenizer: positions, and the examiner's own CPU.

The model is a stub that answers zeros and never ends a line, so every prompt is decoded in full.
Wikipedia articles stand for the long documents of LongBench and HELMET.
"""

import itertools
import json
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.comparison import Comparison
from eval_packs.groups.g5_long_context import natural
from eval_packs.groups.g5_long_context.synthetic import synthetic_questions
from eval_packs.pack.items import ChoiceItem, DocumentItem, Passage, QaItem, RagItem, TextItem
from harness import corpus
from harness.examiner.exam.answers import answer_choices, answer_generations
from harness.examiner.exam.candidate import Candidate
from harness.examiner.exam.encoding import Encoder, encode_pair
from harness.examiner.exam.fitting import Fitter
from harness.examiner.tokenizer import Tokenizer
from harness.protocol import claims
from harness.protocol.exam import Choices, Generate
from prism_resources.tokenizers import gpt2_tokenizer
from tests.conftest import SHARED

OFFERS = {
    "a cache": ["shared", "cache"],
    "a mask": ["shared", "packed"],
    "`forward` only": ["shared"],
}
DOCUMENT_CHARS, PASSAGE_CHARS = 90_000, 600


class Stub:
    """Stands for a jail's session."""

    def send(self, kind: str, fields: Mapping[str, Any], payload: bytes) -> None:
        self._numbers = (
            sum(end - start for start, end in fields.get("bounds", []))
            + sum(len(columns) for row in fields.get("reads", []) for columns, _ in row)
            + sum(map(len, fields.get("branches", [])))
        ) or 1

    def expect(self, *_: object) -> tuple[claims.Answered, bytes]:
        return claims.Answered(kind="answered"), np.zeros(self._numbers, "<f4").tobytes()


def measure() -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as scratch:
        data = gpt2_tokenizer(Path(scratch)).read_bytes()
    questions, prompts, fillers = _live_g5()
    context, plain_s = _encode_plainly(_fresh(data), questions, prompts, fillers)
    for offer, shortcuts in OFFERS.items():
        loaded = claims.Loaded(
            kind="loaded", gpu_type="stub", max_context=None, shortcuts=shortcuts
        )
        candidate = Candidate(Stub(), _fresh(data), loaded)
        started, own_started = time.process_time(), time.thread_time()
        encoder = Encoder(candidate.tokenizer, fillers)
        with encoder.preparing([*prompts, *questions]):
            answered = len(answer_generations(candidate, prompts, encoder))
            decoding = candidate.positions
            answered += len(answer_choices(candidate, questions, encoder))
        assert answered == len(prompts) + len(questions)
        seconds, own_s = time.process_time() - started, time.thread_time() - own_started
        positions = (candidate.positions + candidate.check_positions) / 1e6
        yield Comparison(
            work=f"G5 with {offer}, of which {decoding / 1e6:.2f}M for decoding",
            unit="M positions",
            ours=positions,
            baseline=context / 1e6,
            against="its contexts",
        )
        if "cache" in shortcuts:
            yield Comparison(
                work=f"the examiner's work, of which {own_s:.1f} s is not overlapped",
                unit="CPU s",
                ours=seconds,
                baseline=plain_s,
                against="encoding each choice's whole text",
            )


def _fresh(data: bytes) -> Tokenizer:
    return Tokenizer(data, source="default", eos_token_id=None)


def _encode_plainly(
    tokenizer: Tokenizer,
    questions: list[Choices],
    prompts: list[Generate],
    fillers: dict[str, list[str]],
) -> tuple[int, float]:
    """Returns the tokens of context, and the CPU time. It checks that our ids are the same."""
    fitter, encoder, tokens, seconds = (
        Fitter(tokenizer, fillers),
        Encoder(tokenizer, fillers),
        0,
        0.0,
    )
    for prompt in prompts:
        ids = tokenizer.encode(fitter.prefix(prompt.fit, prompt.prompt) + prompt.prompt)
        assert ids == encoder.prompt(prompt)
        tokens += len(ids)
    for question in questions:
        prefix, started = fitter.prefix(question.fit, question.pairs[0][0]), time.process_time()
        plain = [encode_pair(tokenizer, prefix + tail, rest) for tail, rest in question.pairs]
        seconds += time.process_time() - started
        assert plain == encoder.choices(question)
        tokens += plain[0][0].start
    return tokens, seconds


def _live_g5() -> tuple[list[Choices], list[Generate], dict[str, list[str]]]:
    seed = bytes(32)
    filler = [TextItem(row=n, text=row["text"]) for n, row in enumerate(_rows("filler"))]
    qa = [
        QaItem(
            row=n, question=row["question"], answers=row["answers"]["text"], context=row["context"]
        )
        for n, row in enumerate(_rows("squad"))
    ]
    text = "\n\n".join(corpus.usable_rows(SHARED / "data/corpus/train.parquet"))
    long = (text[at : at + DOCUMENT_CHARS] for at in itertools.count(0, DOCUMENT_CHARS))
    documents = [
        DocumentItem(
            row=n,
            question=qa[n].question,
            choices=[each.question for each in qa[100 + n :: 30][:4]],
            gold=0,
            context=next(long),
        )
        for n in range(natural.DOCUMENTS["live"])
    ]
    retrievals = [
        RagItem(
            row=n,
            corpus="wikipedia",
            question=qa[n].question,
            answers=qa[n].answers,
            passages=[
                Passage(title=str(at), text=body[at : at + PASSAGE_CHARS])
                for at in range(0, DOCUMENT_CHARS, PASSAGE_CHARS)
            ],
        )
        for n, body in zip(range(natural.RETRIEVALS["live"]), long, strict=False)
    ]
    asked, fillers = synthetic_questions(seed, "live", filler=filler, qa=qa)
    asked += natural.document_questions(seed, "live", documents)
    questions = [
        Choices(id=str(n), pairs=each.item.pairs, fit=each.fit)
        for n, each in enumerate(asked)
        if isinstance(each.item, ChoiceItem)
    ]
    prompts = [
        Generate(id=str(n), prompt=each.item.prompt, until="line", fit=each.fit)
        for n, each in enumerate(natural.rag_questions(seed, "live", retrievals, []))
    ]
    return questions, prompts, fillers


def _rows(name: str) -> list[dict[str, Any]]:
    lines = (SHARED / f"data/longctx/{name}.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))
