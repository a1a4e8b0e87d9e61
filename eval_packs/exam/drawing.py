"""Draws from a pack an exam, which goes to the pod, and its key, which stays on the master."""

import hmac
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from eval_packs.build.sources import embedded
from eval_packs.exam import key as keys
from eval_packs.exam.battery import SECTIONS, Battery
from eval_packs.exam.key import Key
from eval_packs.exam.questions import Question
from eval_packs.exam.selection import select
from eval_packs.groups.g7_inference_cost import timing_request
from eval_packs.groups.g8_stability import sweep_request
from eval_packs.pack.files import Pack
from eval_packs.pack.items import ChoiceItem, LineItem, TextItem
from eval_packs.pack.tasks import task, tasks_in
from harness.protocol.exam import Choices, Curve, Exam, Generate, Loss, Request
from harness.protocol.trials import Timing, Workload
from prism_core.errors import PrismError

KEY_WORDS = re.compile(r" [A-Z]\w*| ?\b[^\W\d]*\d\w*")
"""Names and numbers, with the space before them. Spans of text mean the same to any tokenizer."""
KEY_TOKEN_METRIC = "org.g1.bits_per_byte_key_token"
CURVE_TEXTS = 12
"""One for each snapshot, so that the causality check can probe each on a text of its own."""
TRIAL_TEXTS = 64
_QUESTION_FIELDS = keys.KeyEntry.model_fields.keys() - {"id", "row"}


def draw_exam(
    pack: Pack, *, seed: bytes, battery: Battery, heldout: Sequence[str] = ()
) -> tuple[Exam, Key]:
    """Returns an exam and its key. The same inputs always give the same pair.

    Without the seed, no id or position says anything of an answer. The text itself can still be
    recognised by whoever has the public rows, or solved by whoever can solve it.
    """
    for source in tasks_in(battery.groups):
        if source.group not in pack.groups:
            raise PrismError(f"The pack {pack.path} does not hold group {source.group}.")
    if not all(heldout):
        raise PrismError("A held-out text is empty, so it has no loss per byte.")
    writer = _ExamWriter(pack, seed, battery)
    selection = select(pack, battery, battery.question_seed(seed))
    for question in selection.questions:
        writer.ask(question)

    kept = len(heldout) - (min(CURVE_TEXTS, len(heldout) // 2) if "g6" in battery.groups else 0)
    writer.ask_losses(heldout[:kept])
    curve_texts = [text[: battery.curve_chars] for text in heldout[kept:]]
    writer.ask_trials(curve_texts, list(heldout[: min(kept, TRIAL_TEXTS)]))

    key = Key(
        tier=pack.tier,
        pack_digest=pack.digest,
        protocol=pack.manifest.protocol,
        battery=battery,
        entries=writer.entries,
        heldout=writer.heldout,
        trials=writer.trials,
        curve_bytes=[len(text.encode()) for text in curve_texts],
        inert_mirrors=selection.inert_mirrors,
    )
    exam = Exam(
        requests=sorted(writer.requests, key=lambda request: request.id),  # ids are pseudorandom
        fillers=selection.fillers,
        budgets_s=list(battery.budgets_s.values()),
    )
    return exam, key


def is_drawn_with(key: Key, seed: bytes) -> bool:
    """Returns whether the key's item ids come from this seed. The items' text is not checked."""
    return all(
        entry.id == _item_id(seed, key.pack_digest, entry.group, entry.task, entry.row)
        for entry in key.entries
        if not (isinstance(entry, keys.TextEntry) and entry.key_tokens)  # it shares a document's id
    )


class _ExamWriter:
    """Adds each question's request to the exam and its answer to the key."""

    def __init__(self, pack: Pack, seed: bytes, battery: Battery) -> None:
        self._pack, self._digest, self._seed, self._battery = pack, pack.digest, seed, battery
        self.requests: list[Request] = []
        self.entries: list[keys.AnyEntry] = []
        self.heldout: list[keys.HeldoutEntry] = []
        self.trials: dict[str, str] = {}

    def ask(self, question: Question) -> None:
        item, fit, section = question.item, question.fit, SECTIONS.index(question.group)
        id = _item_id(self._seed, self._digest, question.group, question.task, item.row)
        place = {name: getattr(question, name) for name in _QUESTION_FIELDS}
        place |= {"id": id, "row": item.row}
        if isinstance(item, ChoiceItem):
            order = sorted(range(len(item.pairs)), key=lambda i: self._opaque(f"choice/{id}/{i}"))
            pairs = [item.pairs[i] for i in order]
            self.requests.append(Choices(id=id, section=section, pairs=pairs, fit=fit))
            self.entries.append(
                keys.ChoiceEntry(**place, order=order, divisors=item.divisors, gold=item.gold)
            )
        elif isinstance(item, LineItem):
            request = Generate(id=id, section=section, prompt=item.prompt, until="line", fit=fit)
            self.requests.append(request)
            self.entries.append(keys.LineEntry(**place, answers=item.answers))
        else:
            self.requests.append(Generate(id=id, section=section, prompt=item.prompt, until="word"))
            reference = None
            if self._battery.reference_logprobs:
                reference = self._opaque(f"reference/{id}")
                self.requests.append(Choices(id=reference, section=section, pairs=[item.reference]))
            self.entries.append(keys.WordEntry(**place, word=item.word, reference_id=reference))

    def ask_losses(self, heldout: Sequence[str]) -> None:
        """Asks for each text's loss. Key tokens come from held-out text, or else from prose."""
        has_g1 = "g1" in self._battery.groups
        for row, text in enumerate(heldout):
            id = self._opaque(f"heldout/{row}/{text}")
            self._ask_loss(id, text, key_row=row if has_g1 else None)
            self.heldout.append(keys.HeldoutEntry(id=id, utf8_bytes=len(text.encode())))
        for source in tasks_in(["g1"] if has_g1 else []):
            for position, item in enumerate(self._pack.items(source)[: self._battery.g1_documents]):
                assert isinstance(item, TextItem)
                id = _item_id(self._seed, self._digest, "g1", source.name, item.row)
                has_keys = source.name == "prose" and not heldout
                self._ask_loss(id, item.text, key_row=position if has_keys else None)
                self.entries.append(
                    keys.TextEntry(
                        id=id,
                        group="g1",
                        task=source.name,
                        row=item.row,
                        metric=source.metric,
                        cluster=f"{source.cluster}#{position}",
                        utf8_bytes=len(item.text.encode()),
                    )
                )

    def ask_trials(self, curve_texts: list[str], texts: list[str]) -> None:
        for group in ("g6", "g7", "g8"):
            if group in self._battery.groups:
                id = self.trials[group] = self._opaque(f"trial/{group}")
                section, size = SECTIONS.index(group), self._battery.size
                if group == "g6":
                    self.requests.append(Curve(id=id, section=section, texts=curve_texts))
                else:
                    make = timing_request if group == "g7" else sweep_request
                    self.requests.append(make(id, section, size, texts or _plain_texts()))

    def _ask_loss(self, id: str, text: str, *, key_row: int | None) -> None:
        spans = None if key_row is None else [match.span() for match in KEY_WORDS.finditer(text)]
        self.requests.append(Loss(id=id, section=SECTIONS.index("g1"), text=text, spans=spans))
        if key_row is not None:
            self.entries.append(
                keys.TextEntry(
                    id=id,
                    group="g1",
                    task="key_token",
                    row=key_row,
                    metric=KEY_TOKEN_METRIC,
                    cluster=f"val#{key_row}",
                    utf8_bytes=len(text.encode()),
                    key_tokens=True,
                )
            )

    def _opaque(self, label: str) -> str:
        return _opaque(self._seed, label)


def _plain_texts() -> list[str]:
    """Returns texts to time a model on when it comes with no corpus."""
    rows = islice(embedded(task("g1", "prose")).rows, TRIAL_TEXTS)
    return [str(row.values["text"]) for row in rows]


def _item_id(seed: bytes, pack_digest: str, group: str, task: str, row: int) -> str:
    return _opaque(seed, f"{pack_digest}/{group}/{task}.jsonl/{row}")


def _opaque(seed: bytes, label: str) -> str:
    return hmac.digest(seed, label.encode(), "sha256")[:16].hex()


@dataclass(frozen=True, kw_only=True)
class Abridgement:
    """How much of each part of an exam a rehearsal keeps."""

    items: int
    """The items kept of each task. G5 keeps one question at each length instead."""
    texts: int
    """The held-out texts kept, and the texts kept for each point of the learning curve."""
    timed: Workload | None = None
    """Replaces G7's workloads."""


def abridge(exam: Exam, key: Key, kept: Abridgement) -> tuple[Exam, Key]:
    """Returns a little of each part of an exam, for a rehearsal. Its grades are no valid score."""
    heldout = key.heldout[: kept.texts]
    ids = {text.id for text in heldout} | {*key.trials.values()}
    asked: Counter[tuple[str, object]] = Counter()
    for entry in key.entries:
        asked[kind := (entry.group, entry.length or entry.task)] += 1
        if asked[kind] <= (1 if entry.group == "g5" else kept.items):
            ids.add(entry.id)
    requests = [_shorten(request, kept) for request in exam.requests if request.id in ids]
    parts = {
        "entries": [entry for entry in key.entries if entry.id in ids],
        "heldout": heldout,
        "curve_bytes": key.curve_bytes[: kept.texts],
    }
    return exam.model_copy(update={"requests": requests}), key.model_copy(update=parts)


def _shorten(request: Request, kept: Abridgement) -> Request:
    if isinstance(request, Curve):
        return request.model_copy(update={"texts": request.texts[: kept.texts]})
    if isinstance(request, Timing) and kept.timed:
        return request.model_copy(update={"throughput": kept.timed, "latency": []})
    return request
