"""Draws, keeps and retires the sealed text, on which verified models are compared.

The text is some documents that a secret seed draws from far more than an entry could carry. It is
kept in the home, and leaves it only for the operator's own compute, until it is retired.
"""

import contextlib
import hashlib
import heapq
import hmac
import json
import math
import random
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow.parquet

from eval_packs.build.checks import found_in
from harness.corpus import MIN_ROW_CHARS, usable_rows
from prism_core.errors import OperatorFault, Refusal
from prism_resources.deployment import Deployment
from prism_resources.files import write_file
from prism_resources.held_back import HELD_BACK
from prism_resources.home import Home
from prism_resources.store.sealed import SealedText
from prism_services.runs.driver import Progress
from prism_services.runs.orders import HELDOUT_CHARS

FROM_THE_WEB = {"cache_type": "none", "client_kwargs": {"trust_env": True}}
"""fsspec then asks for just the bytes that are read, through a proxy if one is set."""
ROW_GROUPS = 100
"""How many row groups are read, which is about 300 MB of FineWeb-Edu."""
SPARE_FACTOR = 4
"""This many documents are drawn for each one wanted, as some overlap the training corpus."""
DRAWS_FROM_HELD_BACK = 4
"""A text takes this part of a dev corpus's held-back rows, so that it can be retired."""


def text_in_use(deployment: Deployment, progress: Progress = lambda _: None) -> SealedText:
    """Returns the sealed text in use. The first caller draws it, and the others wait."""
    with deployment.home.lock("sealed-text"):
        with deployment.store.read() as tx:
            texts = tx.sealed.unretired()
        return texts[0] if texts else _add_text(deployment, progress)


def draw_successor(deployment: Deployment, progress: Progress = lambda _: None) -> SealedText:
    """Begins the retirement of the text in use, unless it has begun. Returns the successor."""
    text_in_use(deployment, progress)
    with deployment.home.lock("sealed-text"):
        with deployment.store.read() as tx:
            successors = tx.sealed.unretired()[1:]
        return successors[0] if successors else _add_text(deployment, progress)


def documents_of(home: Home, text: SealedText) -> list[str]:
    path = home.sealed_text(text.sha256)
    data = path.read_bytes() if path.exists() else b""
    if hashlib.sha256(data).hexdigest() != text.sha256:
        raise OperatorFault(
            f"the sealed text {path} is missing or altered: restore it from a backup, "
            "or replace it with `prism retire`"
        )
    return list(json.loads(data))


class RetiredText(SealedText):
    texts: list[str]
    losses: dict[str, list[float]]
    """Each verified submission's bits a byte on each document, by the submission's id."""


def retired_text(deployment: Deployment, sha256: str) -> RetiredText:
    """Returns a text with every loss on it. Raises Refusal unless the text is retired."""
    with deployment.store.read() as tx:
        text = next((each for each in tx.sealed.texts() if each.sha256 == sha256), None)
        exams = tx.sealed.exams(text_id=text.id) if text else []
    if text is None:
        raise Refusal("not_found", "no sealed text has that hash", status=404)
    if text.retired_at_ms is None:
        raise Refusal("sealed", "this text is secret until it is retired", status=403)
    losses = {exam.submission_id: exam.losses for exam in exams if exam.losses is not None}
    return RetiredText(**dict(text), texts=documents_of(deployment.home, text), losses=losses)


def _add_text(deployment: Deployment, progress: Progress) -> SealedText:
    documents = _draw(deployment, progress)
    data = json.dumps(documents).encode()
    sha256 = hashlib.sha256(data).hexdigest()
    write_file(deployment.home.sealed_text(sha256), data, mode=0o600)
    with deployment.store.write() as tx:
        return tx.sealed.add_text(sha256, len(documents))


def _draw(deployment: Deployment, progress: Progress) -> list[str]:
    named, corpus = deployment.settings.sealed_source, Path(deployment.corpus.path)
    sources, wanted = (
        [str(named)] if named else deployment.recipe.sealed_urls,
        deployment.recipe.sealed_documents,
    )
    if not sources:
        sources = [str(held_back := corpus.with_name(HELD_BACK))]
        wanted = min(wanted, sum(1 for _ in usable_rows(held_back)) // DRAWS_FROM_HELD_BACK)
    with deployment.store.read() as tx:
        earlier, used = tx.sealed.texts(), set[str]()
    for text in earlier:
        with contextlib.suppress(OperatorFault):  # retiring is how a lost text is replaced
            used.update(documents_of(deployment.home, text))
    drawn = _candidates(sources, SPARE_FACTOR * wanted + len(used), progress)
    fresh = [text for text in drawn if text not in used]
    progress("searching the training corpus for the documents that were drawn")
    overlapping = found_in(usable_rows(corpus), fresh)
    documents = [text for at, text in enumerate(fresh) if at not in overlapping][:wanted]
    if len(documents) < wanted:
        raise OperatorFault(
            f"the sealed text needs {wanted} documents, and {sources[0]} gave only "
            f"{len(documents)} that are unused and do not overlap the corpus: name a larger file "
            "in PRISM_SEALED_SOURCE"
        )
    return documents


def _candidates(sources: Sequence[str], count: int, progress: Progress) -> list[str]:
    """Returns about `count` distinct documents in a secret order, from random row groups."""
    import fsspec

    seed, rng = secrets.token_bytes(32), random.SystemRandom()

    def lot(text: str) -> bytes:
        return hmac.digest(seed, text.encode(), "sha256")

    found: set[str] = set()
    for source in sources:
        try:
            options = FROM_THE_WEB if "://" in source else {}
            with fsspec.open(source, expand=False, **options) as stream:
                file = pyarrow.parquet.ParquetFile(stream)
                groups = min(file.num_row_groups, math.ceil(ROW_GROUPS / len(sources)))
                for done, group in enumerate(rng.sample(range(file.num_row_groups), groups), 1):
                    progress(f"reading row group {done} of {groups} from {source}")
                    share = math.ceil(count / len(sources) / groups)
                    found.update(heapq.nsmallest(share, _texts(file, group), key=lot))
        except (OSError, KeyError, pyarrow.ArrowException) as error:
            message = f"{source} cannot be read as Parquet with a `text` column: {error}"
            raise OperatorFault(message) from None
    return sorted(found, key=lot)


def _texts(file: pyarrow.parquet.ParquetFile, group: int) -> Iterator[str]:
    for batch in file.iter_batches(batch_size=256, row_groups=[group], columns=["text"]):
        for text in batch["text"].to_pylist():
            if isinstance(text, str) and len(text) >= MIN_ROW_CHARS:
                yield text[:HELDOUT_CHARS]
