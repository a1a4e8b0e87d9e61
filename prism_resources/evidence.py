"""Freezes a harvest, and checks that it is still what was frozen."""

import stat
from pathlib import Path

from pydantic import ValidationError

from harness.corpus import file_sha256
from prism_core.errors import OperatorFault
from prism_core.evidence import MANIFEST, EvidenceFile, Manifest


class BadEvidence(OperatorFault):
    pass


def freeze(folder: Path) -> None:
    """Write the manifest of a flat folder, and make its files read-only."""
    manifest = Manifest(files=_survey(folder))
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1))
    for path in folder.iterdir():
        path.chmod(0o444)


def check(folder: Path) -> Manifest:
    """Re-hash every file. Raises BadEvidence, naming those that differ from the manifest."""
    found = {file.path: file for file in _survey(folder)}
    try:
        manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, ValidationError):
        raise BadEvidence(f"{folder / MANIFEST} is missing or unreadable") from None
    listed = {file.path: file for file in manifest.files}
    problems = [
        *(f"{name} is missing" for name in sorted(listed.keys() - found.keys())),
        *(f"{name} is not in the manifest" for name in sorted(found.keys() - listed.keys())),
        *(
            f"{name} has changed"
            for name in listed
            if name in found and found[name] != listed[name]
        ),
    ]
    if problems:
        raise BadEvidence(f"the evidence in {folder} fails its {MANIFEST}: {'; '.join(problems)}")
    return manifest


def _survey(folder: Path) -> list[EvidenceFile]:
    if not folder.is_dir():
        raise BadEvidence(f"there is no evidence folder at {folder}")
    files = []
    for path in sorted(folder.iterdir()):
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
            raise BadEvidence(f"{path} is a link or not a regular file, which evidence cannot be")
        if path.name != MANIFEST:
            files.append(
                EvidenceFile(path=path.name, size=status.st_size, sha256=file_sha256(path))
            )
    return files
