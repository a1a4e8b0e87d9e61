"""What a patch touches, in the shape that `/v1/submissions/{id}/diff` serves."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import ConfigDict, Field

from prism_core.intake.patch import Section, parse_patch
from prism_core.record import Record

FileClass = Literal["arch", "trainer", "data", "other"]

_CLASS_BY_FOLDER: dict[str, FileClass] = {
    "_transformers": "arch",
    "components/models": "arch",
    "components/attention": "arch",
    "components/moe": "arch",
    "components/_peft": "arch",
    "recipes": "trainer",
    "cli": "trainer",
    "components/training": "trainer",
    "components/optim": "trainer",
    "components/loss": "trainer",
    "components/checkpoint": "trainer",
    "components/datasets": "data",
}


class FileStat(Record):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    path: str
    added: int
    deleted: int
    file_class: FileClass = Field(validation_alias="class", serialization_alias="class")


class DiffStat(Record):
    files: tuple[FileStat, ...]
    """One for each section, in the patch's order. A rename is listed under its new path."""
    total_added: int
    total_deleted: int

    @classmethod
    def of(cls, sections: Sequence[Section]) -> Self:
        return cls(
            files=tuple(map(_file_stat, sections)),
            total_added=sum(section.added for section in sections),
            total_deleted=sum(section.deleted for section in sections),
        )


def diffstat(patch: bytes) -> DiffStat:
    """Lines added and deleted, file by file. Refuses what `parse_patch` refuses."""
    return DiffStat.of(parse_patch(patch))


def file_class(path: str) -> FileClass:
    """The part of AutoModel that a path belongs to."""
    for folder, name in _CLASS_BY_FOLDER.items():
        if path.startswith(f"nemo_automodel/{folder}/"):
            return name
    return "other"


def _file_stat(section: Section) -> FileStat:
    return FileStat(
        path=section.path,
        added=section.added,
        deleted=section.deleted,
        file_class=file_class(section.path),
    )
