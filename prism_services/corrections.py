"""Recording a pack's mended answers, and finding those that bear on a run."""

import re
from collections import Counter
from dataclasses import dataclass

from eval_packs import Key, Pack
from eval_packs.grading.corrections import differing_answers, for_key
from prism_core.errors import PrismError
from prism_core.evidence import Correction
from prism_core.submission import Run
from prism_resources.platform import Platform
from prism_resources.store import Transaction
from prism_services.packs import kept_pack


@dataclass(frozen=True, kw_only=True)
class Corrected:
    """Counts only, since the pack may still be in use."""

    pack_digest: str
    answers: dict[str, int]
    """How many differ from the kept pack's, by `<group>/<task>`."""
    recorded: bool
    """False if these very corrections were in force already."""
    to_regrade: list[str]
    """The submissions on this pack that were graded without them."""


def correct_pack(platform: Platform, digest: str, mended: Pack) -> Corrected:
    """From now on the kept pack is graded with the answers of `mended`, and no earlier mending."""
    if not (re.fullmatch("[0-9a-f]{64}", digest) and (platform.home / "packs" / digest).is_dir()):
        raise PrismError(
            f"no kept pack has the digest {digest!r}: "
            "a run's metrics name theirs as `battery.pack_digest`"
        )
    corrections = differing_answers(kept_pack(platform, digest), mended)
    with platform.store.write() as tx:
        if is_new := corrections != tx.corrections.get(tx.corrections.in_force(digest)):
            tx.corrections.add(digest, corrections)
        return Corrected(
            pack_digest=digest,
            answers=Counter(f"{each.group}/{each.task}" for each in corrections),
            recorded=is_new,
            to_regrade=tx.corrections.to_regrade(digest),
        )


def run_corrections(tx: Transaction, run: Run, key: Key, list_id: int | None) -> list[Correction]:
    """What one of its pack's lists changes in this run's key."""
    assert run.round is not None
    return for_key(key, tx.corrections.get(list_id), tx.rounds.get(run.round).derive("exam"))
