"""Measures how much of one entry's code is in another's. docs/screening.md gives the reasons.

An entry's *fingerprint* is the set of hashes of its small computations (`fingerprint.py`), less the
hashes of published code, which belongs to nobody. Two entries are as similar as the share of the
smaller fingerprint that the other contains, so renaming, reordering and padding hide nothing.

Some copies get through: a rewrite that changes the algebra or moves expressions into helpers, a
small clone among other code that looks used, and a clone of under `MIN_SHARED` hashes that adds a
few of its own. Two miners who make the same few changes and nothing else have made one entry, so
the later one counts as a copy.
"""

import ast
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field

from prism_core.screening.fingerprint import hashes_of
from prism_core.screening.source import Delta, parse_usable

COPY_BPS = 9500
SUSPICIOUS_BPS = 8500
MIN_SHARED = 16
"""Fewer hashes in common are evidence only if they are all that both entries have."""
MIN_SHARED_WHOLE, MIN_PLACES = 6, 2
"""Even then, this many must be shared over this many functions: nobody owns one small idea."""
SUBSTANTIAL = 60
"""An entry with this many hashes is recognised inside any amount of other code."""
HOOKS = ("build_model", "train", "build_tokenizer")


@dataclass(frozen=True)
class Match:
    submission_id: str
    similarity_bps: int
    byte_identical: bool
    """Whether the two patches' Python files are identical, whatever their paths."""


@dataclass(frozen=True, kw_only=True)
class Fingerprint:
    hashes: frozenset[int] = field(repr=False)
    used: int
    """How many of the hashes are in definitions that the entry's hooks can reach by name."""
    places: int
    """How many functions in those definitions have at least one of the hashes."""
    sha256: str


def published_hashes(files: Mapping[str, bytes]) -> set[int]:
    """Hashes the code that belongs to nobody: the pin, the references and the standard parts."""
    return {each for statement in _statements(files) for each in hashes_of(statement)}


def fingerprint(delta: Delta, published: Set[int]) -> Fingerprint:
    """Returns an entry's fingerprint. It skips unparsable files, which the static rules refuse."""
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
    """Returns the share of the smaller fingerprint that is in the other, in basis points.

    A small earlier entry is measured against two thirds of what the later one uses, up to
    SUBSTANTIAL: nobody can claim a snippet and so end every entry that holds it. `owned` counts the
    shared hashes that the later miner had submitted first; they are left out of both sides.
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
    return (statement for _, tree in parse_usable(files) for statement in tree.body)


def _places(statement: ast.stmt, own: Set[int]) -> int:
    if not own:
        return 0
    if not isinstance(statement, ast.ClassDef):
        return 1
    return sum(not own.isdisjoint(hashes_of(member)) for member in statement.body)


def _reachable(statements: Iterable[ast.stmt]) -> list[ast.stmt]:
    """Returns what runs on import, the hooks, and every definition that those name, in any file."""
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
