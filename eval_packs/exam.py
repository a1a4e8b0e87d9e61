"""Splitting a pack into an exam, which goes to the pod, and its key, which does not."""

import hmac
from collections.abc import Sequence

from eval_packs.items import ChoiceItem, WordItem
from eval_packs.key import ChoiceEntry, Entry, HeldoutEntry, Key, WordEntry
from eval_packs.pack import Pack
from eval_packs.tasks import tasks_in
from harness.protocol.exam import Choices, Exam, Generate, Loss, Request
from prism_core.errors import PrismError


def draw_exam(
    pack: Pack,
    *,
    seed: bytes,
    groups: Sequence[str] | None = None,
    heldout: Sequence[str] = (),
    reference_logprobs: bool = False,
) -> tuple[Exam, Key]:
    """The same inputs give the same exam and key, on any Python version.

    Without the seed, no id or position says anything of a task or an answer. The text itself can
    still be recognised by whoever has the public rows. `reference_logprobs` also asks for the
    log-probability of each gold last word, which shows the answer: never set it in a competition.
    """
    requests: list[Request] = []
    entries: list[ChoiceEntry | WordEntry] = []
    for task in tasks_in(pack.groups if groups is None else groups):
        if task.group not in pack.groups:
            raise PrismError(f"The pack {pack.path} does not hold group {task.group}.")
        for item in pack.items(task):
            entry = Entry(
                id=_item_id(seed, pack.digest, task.group, task.name, item.row),
                group=task.group,
                task=task.name,
                row=item.row,
                metric=task.metric,
                cluster=f"{task.cluster}#{item.row}",
            )
            asked, keyed = (
                _ask_choice(item, entry, seed)
                if isinstance(item, ChoiceItem)
                else _ask_word(item, entry, seed, reference=reference_logprobs)
            )
            requests += asked
            entries.append(keyed)

    documents = []
    for number, text in enumerate(heldout):
        if not text:
            raise PrismError(f"Held-out text {number} is empty, so it has no loss per byte.")
        request = Loss(id=_opaque(seed, f"heldout/{number}/{text}"), text=text)
        requests.append(request)
        documents.append(HeldoutEntry(id=request.id, utf8_bytes=len(text.encode())))

    key = Key(
        tier=pack.tier,
        pack_digest=pack.digest,
        protocol=pack.manifest.protocol,
        entries=entries,
        heldout=documents,
    )
    # The ids are pseudorandom, so their order is a shuffle.
    return Exam(requests=sorted(requests, key=lambda request: request.id)), key


def is_drawn_with(key: Key, seed: bytes) -> bool:
    """Whether the seed gave the items their ids. It takes the pack to check their text."""
    return all(
        entry.id == _item_id(seed, key.pack_digest, entry.group, entry.task, entry.row)
        for entry in key.entries
    )


def _item_id(seed: bytes, pack_digest: str, group: str, task: str, row: int) -> str:
    return _opaque(seed, f"{pack_digest}/{group}/{task}.jsonl/{row}")


def _ask_choice(item: ChoiceItem, entry: Entry, seed: bytes) -> tuple[list[Request], ChoiceEntry]:
    order = sorted(range(len(item.pairs)), key=lambda i: _opaque(seed, f"choice/{entry.id}/{i}"))
    request = Choices(id=entry.id, pairs=[item.pairs[i] for i in order])
    return [request], ChoiceEntry(
        **entry.model_dump(), order=order, divisors=item.divisors, gold=item.gold
    )


def _ask_word(
    item: WordItem, entry: Entry, seed: bytes, *, reference: bool
) -> tuple[list[Request], WordEntry]:
    requests: list[Request] = [Generate(id=entry.id, prompt=item.prompt, until="word")]
    reference_id = _opaque(seed, f"reference/{entry.id}") if reference else None
    if reference_id:
        requests.append(Choices(id=reference_id, pairs=[item.reference]))
    return requests, WordEntry(**entry.model_dump(), word=item.word, reference_id=reference_id)


def _opaque(seed: bytes, label: str) -> str:
    return hmac.digest(seed, label.encode(), "sha256")[:16].hex()
