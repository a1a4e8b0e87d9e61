"""HELMET's retrieval rows, taken from its archive in one pass and without storing it."""

import hashlib
import re
import tarfile
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import IO

from eval_packs.rows import Row, parse_line
from eval_packs.tasks import HelmetFiles
from prism_core.errors import PrismError

ARCHIVE = "data.tar.gz"
CORPORA = ("nq", "triviaqa", "hotpotqa", "popqa")
_LINES_A_FILE = 3000
_MEMBER = re.compile(rf"(?:^|/)kilt/({'|'.join(CORPORA)})[-_].*_k(\d+)_dep\d+\.jsonl$")


def read_archive(archive: IO[bytes], wanted: Sequence[HelmetFiles]) -> dict[HelmetFiles, list[Row]]:
    """One row a question, the corpora taking turns so that any prefix holds them all.

    Upstream repeats a question for each count of passages and each depth of the gold one.
    The version with the lowest hash is kept, which spreads the rows over both.
    """
    unread = {(corpus, k): files for files in wanted for k in files.passages for corpus in CORPORA}
    kept: dict[tuple[HelmetFiles, str], dict[str, tuple[bytes, Row]]] = {}
    for name, corpus, passages, lines in _members(archive):
        if (files := unread.pop((corpus, passages), None)) is None:
            continue
        questions = kept.setdefault((files, corpus), {})
        for number, line in enumerate(islice(lines, _LINES_A_FILE), start=1):
            if line.strip():
                row = parse_line(line.decode(), f"{ARCHIVE}/{name}, line {number}")
                row.values["corpus"] = corpus
                question, rank = str(row.values.get("question")), hashlib.sha256(line).digest()
                if question not in questions or rank < questions[question][0]:
                    questions[question] = rank, row
        if not unread:
            break
    if unread:
        corpus, passages = next(iter(unread))
        raise PrismError(f"HELMET's {ARCHIVE} has no {corpus} file with {passages} passages.")
    turns = {files: zip_longest(*(kept[files, c].values() for c in CORPORA)) for files in wanted}
    return {files: [row for _, row in filter(None, chain(*turns[files]))] for files in wanted}


def _members(archive: IO[bytes]) -> Iterator[tuple[str, str, int, IO[bytes]]]:
    with tarfile.open(fileobj=archive, mode="r|gz") as tar:
        for member in tar:
            match = _MEMBER.search(member.name) if member.isfile() else None
            if match and (lines := tar.extractfile(member)):
                yield member.name, match[1], int(match[2]), lines
