"""Finds the earlier submissions that a patch most resembles, by fingerprints of their code."""

import functools
import hashlib
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence

from prism_core.errors import Refusal
from prism_core.screening import copy_gate
from prism_core.screening.fingerprint import ALGORITHM
from prism_core.screening.source import Delta
from prism_core.screening.standard_parts import STANDARD_PARTS
from prism_examples import example_files
from prism_resources.deployment import Deployment
from prism_resources.files import write_file
from prism_resources.pin import Pin
from prism_resources.pin.tree import list_tree
from prism_resources.store.screening import EarlierSubmission, Fingerprints

REFERENCES = ("dense", "hybrid")


def nearest(
    deployment: Deployment,
    delta: Delta,
    *,
    hotkey: str,
    coldkey: str | None,
    before_ms: int,
    limit: int = 6,
) -> list[copy_gate.Match]:
    """Returns the most similar earlier submissions: closest first, and the oldest of equals.

    Every earlier submission counts, however it ended, because its patch is or will be public. Call
    this outside a transaction, as it indexes whatever is not indexed yet.
    """
    version, known = index_version(deployment.pin), published_fingerprints(deployment)
    ours = copy_gate.fingerprint(delta, known)
    while True:
        with deployment.store.read() as tx:
            rows = tx.fingerprints.earlier(deployment.recipe.competition_id, before_ms, version)
            missing = [row.submission_id for row in rows if row.fingerprint_id is None]
            if not missing:
                matches = _matches(tx.fingerprints, ours, rows, hotkey, coldkey)
                return sorted(matches, key=lambda match: -match.similarity_bps)[:limit]
        for submission_id in missing:
            theirs = copy_gate.fingerprint(_delta_of(deployment, submission_id), known)
            with deployment.store.write() as tx:
                tx.fingerprints.add(submission_id, version, theirs)


def index_version(pin: Pin) -> str:
    texts = b"\0".join([pin.content_sha256.encode(), *common_files().values()])
    return f"{ALGORITHM}-{hashlib.sha256(texts).hexdigest()[:32]}"


@functools.cache
def common_files() -> dict[str, bytes]:
    """Returns the code that anyone may use beside the pin: the references and standard parts."""
    files = {p: text.encode() for name in REFERENCES for p, text in example_files(name).items()}
    return {**files, "standard_parts.py": STANDARD_PARTS}


def published_fingerprints(deployment: Deployment) -> frozenset[int]:
    """Returns the hashes of code that belongs to nobody, which are kept in the home."""
    path = deployment.home.fingerprints / index_version(deployment.pin)
    with deployment.home.lock("fingerprints"):
        if not path.exists():
            pin, hashes = deployment.pin, copy_gate.published_hashes(common_files())
            pin.verify()
            for name in list_tree(pin.root):
                hashes |= copy_gate.published_hashes({name: (pin.root / name).read_bytes()})
            write_file(path, array("q", sorted(hashes)).tobytes())
    return frozenset(array("q", path.read_bytes()))


def _matches(
    index: Fingerprints,
    ours: copy_gate.Fingerprint,
    rows: Sequence[EarlierSubmission],
    hotkey: str,
    coldkey: str | None,
) -> Iterator[copy_gate.Match]:
    """Yields rivals' matches, oldest first. Code that this miner sent first is not a rival's."""
    shared, unclaimed = index.shared(ours.hashes), set(ours.hashes)
    owned: Counter[int] = Counter()
    for row in rows:
        if (number := row.fingerprint_id) is None or not shared[number]:
            continue
        if row.hotkey == hotkey or (coldkey is not None and row.coldkey == coldkey):
            claimed = index.held(number, unclaimed)
            owned += index.shared(claimed)
            unclaimed -= claimed
        elif bps := copy_gate.similarity_bps(
            ours, earlier_size=row.size, shared=shared[number], owned=owned[number]
        ):
            yield copy_gate.Match(row.submission_id, bps, row.sha256 == ours.sha256)


def _delta_of(deployment: Deployment, submission_id: str) -> Delta:
    try:
        return deployment.pin.check(deployment.store.bundle(submission_id))
    except Refusal:  # made for another pin; it must not hold up every later entry
        return Delta(files={})
