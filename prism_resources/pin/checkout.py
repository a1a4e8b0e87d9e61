"""Verifies the operator's checkout of the pin, and applies patches to copies of its files."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from prism_core.errors import OperatorFault, PrismError, Refusal
from prism_core.intake import Bundle, DiffStat, Section, check_entry, parse_patch
from prism_core.intake.limits import MAX_TOUCHED_BYTES
from prism_core.screening.source import Delta
from prism_resources.pin.git import apply_sections
from prism_resources.pin.tree import File, Stamp, list_tree, read_file, tree_hash, write_tree

_CLOCK_TICK_S = 0.02


@dataclass(frozen=True, kw_only=True)
class AppliedPatch(Delta):
    diffstat: DiffStat


class Pin:
    def __init__(self, *, pin_id: str, root: Path, content_sha256: str) -> None:
        self.pin_id = pin_id
        self.root = root
        self.content_sha256 = content_sha256
        self._verified: dict[str, Stamp] | None = None

    def verify(self) -> None:
        """Raises OperatorFault if the checkout is missing or altered. Cheap when repeated."""
        self._verified_listing()

    def check(self, bundle: Bundle) -> AppliedPatch:
        """Applies the bundle to a copy of just the files that it touches, or raises Refusal."""
        sections = parse_patch(bundle.patch)
        _, before, patched = self._apply(bundle, sections)
        written = {section.path for section in sections}
        files = {path: file.content for path, file in patched.items() if path in written}
        return AppliedPatch(
            diffstat=DiffStat.of(sections),
            files=files,
            before={path: file.content for path, file in before.items()},
            entry=bundle.entry,
        )

    def patched_files(self, patch: bytes) -> dict[str, bytes]:
        """Returns the files that any patch touches, as they are after it. Raises Refusal."""
        _, patched = self._patch(parse_patch(patch), self._verified_listing())
        return {path: file.content for path, file in patched.items()}

    def build_tree(self, bundle: Bundle, destination: Path) -> None:
        """Writes the whole patched tree to a new or empty folder. Refuses what `check` refuses."""
        if destination.exists() and any(destination.iterdir()):
            raise FileExistsError(f"{destination} is not empty; its files would join the tree")
        untouched, _, patched = self._apply(bundle, parse_patch(bundle.patch))
        write_tree(destination, ((path, read_file(self.root / path)) for path in untouched))
        write_tree(destination, patched.items())

    def _verified_listing(self) -> dict[str, Stamp]:
        try:
            listing = list_tree(self.root)
            if listing == self._verified:
                return listing
            # Writes within one tick of the file clock share a ctime. Let this tick end first.
            time.sleep(_CLOCK_TICK_S)
            found = tree_hash(self.root)
        except OSError as error:
            raise OperatorFault(
                f"The checkout of {self.pin_id} at {self.root} is missing or unreadable "
                f"({error.strerror}). Stage it with `prism pin`."
            ) from error
        if found != self.content_sha256:
            raise OperatorFault(
                f"The checkout of {self.pin_id} at {self.root} is altered: it hashes to {found}, "
                f"not {self.content_sha256}. Remove it and stage it again with `prism pin`."
            )
        self._verified = listing
        return listing

    def _apply(
        self, bundle: Bundle, sections: Sequence[Section]
    ) -> tuple[set[str], dict[str, File], dict[str, File]]:
        """Returns the untouched paths, and the touched files before and after the patch."""
        if bundle.pin_id != self.pin_id:
            raise Refusal(
                "pin",
                f"The pin {bundle.pin_id!r} is not the one in use. "
                f"Put {self.pin_id} in automodel.base and make the patch against it.",
            )
        listing = self._verified_listing()
        before, patched = self._patch(sections, listing)
        if patched == before:
            raise Refusal(
                "patch", "automodel.patch changes nothing. Diff your work against the pin."
            )
        untouched = listing.keys() - before.keys()
        _check_folders(untouched | patched.keys())
        self._check_manifest(bundle, untouched, patched)
        return untouched, before, patched

    def _patch(
        self, sections: Sequence[Section], listing: Mapping[str, Stamp]
    ) -> tuple[dict[str, File], dict[str, File]]:
        _check_growth(sections, listing)
        touched = {path for section in sections for path in (section.source, section.path)}
        before = {path: read_file(self.root / path) for path in touched & listing.keys()}
        return before, apply_sections(sections, before)

    def _check_manifest(
        self, bundle: Bundle, untouched: set[str], patched: Mapping[str, File]
    ) -> None:
        entry = bundle.entry
        for key, path in (("entry", entry), ("model_config", bundle.model_config)):
            if path is not None and path not in patched and path not in untouched:
                raise Refusal(
                    "patch",
                    f"The {key} {path} is not a file in the patched tree. Correct `{key}` in "
                    "prism.toml, or add the file: `git diff` omits it until you `git add -N` it.",
                )
        file = patched[entry] if entry in patched else read_file(self.root / entry)
        check_entry(entry, file.content, {path: new.content for path, new in patched.items()})


def _check_growth(sections: Iterable[Section], listing: Mapping[str, Stamp]) -> None:
    """Refuses a patch whose results would be too large, as git holds them all in memory."""
    sizes = {path: stamp.size for path, stamp in listing.items()}
    total = 0
    for section in sections:
        size = sizes.get(section.source, 0) + len(section.text)
        sizes[section.path] = max(size, sizes.get(section.path, 0))
        total += size
    if total > MAX_TOUCHED_BYTES:
        raise Refusal(
            "patch",
            f"automodel.patch would write more than {MAX_TOUCHED_BYTES:,} bytes. "
            "Copy or edit fewer large files.",
        )


def _check_folders(paths: set[str]) -> None:
    """Refuses a path that is both a file and a folder. git sees too few files to notice."""
    folders: set[str] = set()
    level = paths
    while level := {path.rpartition("/")[0] for path in level} - folders:
        folders |= level
    if clashes := paths & folders:
        raise Refusal(
            "patch",
            f"automodel.patch makes {min(clashes)} both a file and a folder. Rename one of them.",
        )


def pin_as_it_is(root: Path, pin_id: str) -> Pin:
    """Treats any tree as the pin with this id, for a check or a rehearsal."""
    if not root.is_dir():
        raise PrismError(f"PRISM_AUTOMODEL_PIN_DIR names {root}, which is not a folder")
    return Pin(pin_id=pin_id, root=root, content_sha256=tree_hash(root))
