"""Finds the earlier submissions that a patch most resembles, by fingerprints of their code."""

import functools
import hashlib
import itertools
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence

from prism_core.errors import OperatorFault, Refusal
from prism_core.screening import copy_gate
from prism_core.screening.fingerprint import ALGORITHM
from prism_core.screening.source import Delta
from prism_core.screening.standard_parts import STANDARD_PARTS
from prism_examples import example_files
from prism_resources.deployment import Deployment
from prism_resources.files import write_file
from prism_resources.pin.public_patches import read_public_patches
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
    version = index_version(deployment)
    known = published_fingerprints(deployment, version)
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


def index_version(deployment: Deployment) -> str:
    """Returns a name that changes whenever the code that belongs to nobody does."""
    hashes = (
        deployment.pin.content_sha256,
        *read_public_patches(deployment.home, deployment.recipe),
    )
    texts = b"\0".join([*map(str.encode, hashes), *own_files().values()])
    return f"{ALGORITHM}-{hashlib.sha256(texts).hexdigest()[:32]}"


def common_files(deployment: Deployment) -> Iterator[tuple[str, bytes]]:
    """Yields what anyone may use beside the pin: references, standard parts and public patches."""
    yield from own_files().items()
    for sha256, patch in read_public_patches(deployment.home, deployment.recipe).items():
        try:
            yield from deployment.pin.patched_files(patch).items()
        except Refusal as refusal:
            raise OperatorFault(f"the public patch {sha256} does not apply: {refusal}") from None


@functools.cache
def own_files() -> dict[str, bytes]:
    """Returns the code that comes with PRISM: the references and the standard parts."""
    files = {p: text.encode() for name in REFERENCES for p, text in example_files(name).items()}
    return {**files, "standard_parts.py": STANDARD_PARTS}


def published_fingerprints(deployment: Deployment, version: str) -> frozenset[int]:
    """Returns the hashes of code that belongs to nobody, from a cache that has its own checksum.

    With a hash missing, honest entries would be copies of one another.
    """
    path, pin = deployment.home.fingerprints / version, deployment.pin
    with deployment.home.lock("fingerprints"):
        cached = path.read_bytes() if path.exists() else b""
        checksum, data = cached[:32], cached[32:]
        if hashlib.sha256(data).digest() != checksum:
            pin.verify()
            in_pin = ((name, (pin.root / name).read_bytes()) for name in list_tree(pin.root))
            hashes: set[int] = set()
            for name, source in itertools.chain(common_files(deployment), in_pin):
                hashes |= copy_gate.published_hashes({name: source})
            data = array("q", sorted(hashes)).tobytes()
            write_file(path, hashlib.sha256(data).digest() + data)
    return frozenset(array("q", data))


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
