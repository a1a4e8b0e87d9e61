"""Names the links between an entry and its leaf, and reads an API that is not trusted."""

import contextlib
import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar
from zipfile import ZipFile

from pydantic import BaseModel, ValidationError

from prism_core.archive_members import ZIP_DAMAGE, kind_of
from prism_core.errors import PrismError, Refusal
from prism_core.submission import Json

Link = Literal[
    "key", "record", "round", "export", "evidence", "seed", "zip", "terms", "grades", "score",
    "audit", "eligibility", "sealed loss", "paired losses", "checkpoint", "order", "standing",
    "leaves", "leaf signatures", "seal",
]  # fmt: skip
Fetch = Callable[[str, int], bytes]
"""Returns the body at a path, of at most so many bytes. Raises Refusal for an answer of 4xx."""
Model = TypeVar("Model", bound=BaseModel)

MIB = 1 << 20
MAX_JSON_BYTES, MAX_EXPORT_BYTES, MAX_UNPACKED_BYTES = 64 * MIB, 256 * MIB, 512 * MIB
MAX_MEMBERS = 32
MEMBER = re.compile(r"export\.json|export\.sig|evidence/[a-z][a-z.]{0,40}[a-z]")


class BrokenLink(PrismError):
    def __init__(self, link: Link, cause: str) -> None:
        super().__init__(f"the link `{link}` is broken: {cause}")
        self.link = link


def step(name: str, status: str, detail: str) -> Json:
    return {"name": name, "status": status, "detail": detail}


@dataclass
class Findings:
    """What a verification has found so far, short of a broken link."""

    checked: dict[Link, int] = field(default_factory=dict)
    """How many comparisons held, for each link."""
    on_trust: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    waiting: dict[str, list[str]] = field(default_factory=dict)
    """What could not be checked yet, by the reason that the API gave."""

    def steps(self) -> list[Json]:
        """Lists each link that held, then what still waits, then what was taken on trust."""
        held = [(link, "held", f"{count} checked") for link, count in self.checked.items()]
        waiting = [(", ".join(what), "waiting", why) for why, what in self.waiting.items()]
        trusted = [("trust", "trusted", sentence) for sentence in self.on_trust]
        return [step(*each) for each in (*held, *waiting, *trusted)]

    def require(self, link: Link, holds: object, otherwise: str) -> None:
        if not holds:
            raise BrokenLink(link, otherwise)
        self.checked[link] = self.checked.get(link, 0) + 1

    def trust(self, sentence: str) -> None:
        if sentence not in self.on_trust:
            self.on_trust.append(sentence)

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:
            self.notes.append(sentence)

    def wait(self, why: str, what: str) -> None:
        self.waiting.setdefault(why, []).append(what)


@contextlib.contextmanager
def blaming(link: Link, what: str, *, folder: Path | None = None) -> Iterator[None]:
    """Reports any fault in the block's input as that link's. `folder` is left out of the text."""
    try:
        yield
    except BrokenLink:
        raise
    except PrismError as error:
        cause = str(error).replace(f"{folder}/", "") if folder else str(error)
        raise BrokenLink(link, f"{what}: {cause}") from None
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))[:200]
        raise BrokenLink(link, f"{what} is not in its format, at `{place}`") from None
    except (ArithmeticError, AssertionError, LookupError, ValueError, RecursionError, OSError):
        raise BrokenLink(link, f"{what} holds values that PRISM never gives") from None


def fetch_json(fetch: Fetch, path: str) -> Json:
    try:
        document = json.loads(fetch(path, MAX_JSON_BYTES))
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise PrismError(f"{path} does not answer as a PRISM API does")
    return document


def fetch_model(fetch: Fetch, path: str, kind: type[Model]) -> Model:
    try:
        return kind.model_validate(fetch_json(fetch, path))
    except ValidationError:
        raise PrismError(f"{path} does not answer as a PRISM API does") from None


@contextlib.contextmanager
def served(link: Link, what: str) -> Iterator[None]:
    """Reports the API's refusal of something that it owes as that link's fault."""
    try:
        yield
    except Refusal as refusal:
        raise BrokenLink(link, f"{what} is not served: {refusal}") from None


def unpack_export(data: bytes, folder: Path) -> None:
    """Writes an export's files. Only names of `MEMBER`'s form reach the disk, as plain files."""
    (folder / "evidence").mkdir()
    room = MAX_UNPACKED_BYTES
    try:
        with ZipFile(io.BytesIO(data)) as archive:
            names = archive.namelist()
            if len(names) > MAX_MEMBERS or len(set(names)) < len(names):
                raise PrismError(f"it has over {MAX_MEMBERS} files, or two of one name")
            for member in archive.infolist():
                if not MEMBER.fullmatch(member.filename) or kind_of(member) != "file":
                    raise PrismError(f"it holds {member.filename[:80]!r}, which no export does")
                with archive.open(member) as source, (folder / member.filename).open("xb") as file:
                    while piece := source.read(MIB):
                        if (room := room - len(piece)) < 0:
                            raise PrismError(f"it unpacks to over {MAX_UNPACKED_BYTES:,} bytes")
                        file.write(piece)
    except ZIP_DAMAGE:
        raise PrismError("it is not a whole ZIP") from None
