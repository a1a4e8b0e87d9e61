"""How much of one entry's own code is in another's. docs/copy-gate.md has the reasons."""

import ast
import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field

from prism_core.errors import Refusal
from prism_core.screening.fingerprint import hashes_of
from prism_core.screening.source import Delta, parse_python

COPY_BPS = 9500
SUSPICIOUS_BPS = 8500
MIN_SHARED = 16
"""Fewer hashes in common are evidence only if they are all that both entries have."""
MIN_SHARED_WHOLE, MIN_PLACES = 6, 2
"""And then only this many, over this many functions: one small idea belongs to nobody."""
SUBSTANTIAL = 60
"""An entry with this many hashes is recognised inside any amount of other code."""
HOOKS = ("build_model", "train", "build_tokenizer")


@dataclass(frozen=True)
class Match:
    submission_id: str
    similarity_bps: int
    byte_identical: bool
    """Of the Python files that the two patches touch, whatever their paths."""


@dataclass(frozen=True, kw_only=True)
class Fingerprint:
    hashes: frozenset[int] = field(repr=False)
    used: int
    """How many of them are in definitions that the entry's hooks can reach by name."""
    places: int
    """How many functions of those definitions have one."""
    sha256: str


def published_hashes(files: Mapping[str, bytes]) -> set[int]:
    """For code that belongs to nobody: the pin, the references and the standard parts."""
    return {each for statement in _statements(files) for each in hashes_of(statement)}


def fingerprint(delta: Delta, published: Set[int]) -> Fingerprint:
    """A file that does not parse adds nothing; refusing it is for the static rules."""
    statements = {each: hashes_of(each) - published for each in _statements(delta.files)}
    used = _reachable(statements) if delta.entry else statements
    digests = [hashlib.sha256(s).digest() for p, s in delta.files.items() if p.endswith(".py")]
    return Fingerprint(
        hashes=frozenset().union(*statements.values()),
        used=len(set().union(*(statements[each] for each in used))),
        places=sum(_places(each, statements[each]) for each in used),
        sha256=hashlib.sha256(b"".join(sorted(digests))).hexdigest(),
    )


def similarity_bps(later: Fingerprint, *, earlier_size: int, shared: int, owned: int = 0) -> int:
    """The share of the smaller side that is in the other, so that padding dilutes nothing.

    A small earlier entry is measured against two thirds of what the later one uses, up to
    SUBSTANTIAL: nobody can claim a snippet and so end every entry that holds it. `owned` counts
    the shared hashes that the later miner had submitted first; they are left out of both sides.
    """
    if shared - owned < MIN_SHARED:
        if shared - owned < MIN_SHARED_WHOLE or later.places < MIN_PLACES:
            return 0
        return 10_000 * (shared - owned) // (max(later.used, earlier_size) - owned)
    smaller = min(len(later.hashes), earlier_size)
    floor = min((later.used - owned) * 2 // 3, SUBSTANTIAL)
    return 10_000 * (shared - owned) // max(smaller - owned, floor)


def compare(later: Fingerprint, earlier: Fingerprint) -> int:
    shared = len(later.hashes & earlier.hashes)
    return similarity_bps(later, earlier_size=len(earlier.hashes), shared=shared)


def _statements(files: Mapping[str, bytes]) -> Iterator[ast.stmt]:
    for path, source in files.items():
        if path.endswith(".py"):
            with contextlib.suppress(Refusal):
                yield from parse_python(path, source).body


def _places(statement: ast.stmt, own: Set[int]) -> int:
    if not own:
        return 0
    if not isinstance(statement, ast.ClassDef):
        return 1
    return sum(not own.isdisjoint(hashes_of(member)) for member in statement.body)


def _reachable(statements: Iterable[ast.stmt]) -> list[ast.stmt]:
    """What runs on import, the hooks, and every definition that those name, in any file."""
    named: dict[str, list[ast.stmt]] = defaultdict(list)
    reached = []
    for statement in statements:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            named[statement.name].append(statement)
        else:
            reached.append(statement)
    for hook in HOOKS:
        reached += named.pop(hook, [])
    for statement in reached:  # grows as it is read
        for node in ast.walk(statement):
            match node:
                case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                    reached += named.pop(name, [])
    return reached
