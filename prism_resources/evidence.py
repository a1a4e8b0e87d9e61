"""Freezes a pod's results as evidence, and checks later that they have not changed."""

import stat
from pathlib import Path

from pydantic import ValidationError

from harness.corpus import file_sha256
from prism_core.errors import OperatorFault
from prism_core.evidence import MANIFEST, EvidenceFile, EvidenceManifest

LITTER = (".DS_Store", "__MACOSX", "Thumbs.db", "desktop.ini")


class BadEvidence(OperatorFault):
    """An evidence folder is missing, or differs from what was frozen."""


def freeze(folder: Path) -> None:
    """Writes the manifest of a flat folder, and makes its files read-only."""
    manifest = EvidenceManifest(files=_survey(folder))
    (folder / MANIFEST).write_bytes(manifest.to_bytes())
    for path in folder.iterdir():
        path.chmod(0o444)


def check(folder: Path, *, allow_litter: bool = False) -> EvidenceManifest:
    """Hashes every file again. Raises BadEvidence, naming those that differ from the manifest."""
    found = {file.path: file for file in _survey(folder, allow_litter=allow_litter)}
    manifest = _read_manifest(folder / MANIFEST)
    listed = {file.path: file for file in manifest.files}
    changed = [name for name, file in listed.items() if found.get(name, file) != file]
    problems = [
        *(f"{name} is missing" for name in sorted(listed.keys() - found.keys())),
        *(f"{name} is not in the manifest" for name in sorted(found.keys() - listed.keys())),
        *(f"{name} has changed" for name in changed),
    ]
    if problems:
        raise BadEvidence(f"the evidence in {folder} fails its {MANIFEST}: {'; '.join(problems)}")
    return manifest


def check_claim(folder: Path, manifest: EvidenceManifest, sha256: str, *, source: str) -> None:
    """Checks the manifest against a hash kept elsewhere, since a forger could edit it too."""
    if manifest.sha256 != sha256:
        raise BadEvidence(f"{folder / MANIFEST} is not the manifest that {source} records")


def is_litter(path: Path) -> bool:
    """Returns whether Finder or Explorer left the file. PRISM never reads such a file."""
    return path.name in LITTER or path.name.startswith("._")


def require_regular(path: Path) -> None:
    status = path.lstat()
    if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
        raise BadEvidence(f"{path} is a link or not a regular file, which evidence cannot be")


def _read_manifest(path: Path) -> EvidenceManifest:
    try:
        data = path.read_bytes()
        manifest = EvidenceManifest.model_validate_json(data)
    except (FileNotFoundError, ValidationError):
        raise BadEvidence(f"{path} is missing or unreadable") from None
    if data != manifest.to_bytes():
        raise BadEvidence(f"{path} has changed")
    return manifest


def _survey(folder: Path, *, allow_litter: bool = False) -> list[EvidenceFile]:
    if not folder.is_dir():
        raise BadEvidence(f"there is no evidence folder at {folder}")
    files = []
    for path in sorted(folder.iterdir()):
        if allow_litter and is_litter(path):
            continue
        require_regular(path)
        if path.name != MANIFEST:
            files.append(
                EvidenceFile(path=path.name, size=path.stat().st_size, sha256=file_sha256(path))
            )
    return files
