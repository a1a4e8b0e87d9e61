"""Shows files to the seccomp jail's user without a mount, and without changing their modes."""

import contextlib
import os
import shutil
import stat
import sys
import sysconfig
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path


def link_inputs(source: Path, target: Path, omitted: Collection[Path] = ()) -> None:
    """Reproduce `source` at `target`: by hard links where safe and possible, or else by copies."""
    make_folder(target.parent)
    _link(str(source), str(target), {*map(str, omitted)})


def _link(source: str, target: str, omitted: set[str]) -> None:
    if source in omitted:
        return
    mode = os.lstat(source).st_mode
    if stat.S_ISDIR(mode):
        make_folder(Path(target))
        for entry in list(os.scandir(source)):
            with contextlib.suppress(FileNotFoundError):  # bytecode comes and goes
                _link(entry.path, f"{target}/{entry.name}", omitted)
    elif stat.S_ISLNK(mode):
        Path(target).symlink_to(Path(source).readlink())
    elif stat.S_ISREG(mode):
        if mode & 0o006 == 0o004:
            with contextlib.suppress(OSError):  # another file system
                os.link(source, target)
                return
        shutil.copy2(source, target)
        Path(target).chmod(0o755 if mode & 0o100 else 0o644)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir()
        path.chmod(0o755)  # whatever our umask


def is_public(folder: Path) -> bool:
    return all(each.stat().st_mode & stat.S_IXOTH for each in (folder, *folder.parents))


@dataclass(frozen=True)
class Python:
    executable: Path
    folders: list[Path]
    libraries: Path | None = None
    """A folder for the dynamic loader to search, if the interpreter was moved."""


def show_python(target: Path, hidden: Collection[Path]) -> Python:
    """Make this Python usable in the jail, linking any part in a closed folder under `target`."""
    base, prefix = Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve()
    binary = Path(sys.executable).resolve()
    if all(map(is_public, (base, prefix, binary.parent, Path(sys.executable).parent))):
        return Python(Path(sys.executable), [base, prefix, binary.parent])
    libraries = None
    if not is_public(base):
        standard = Path(sysconfig.get_path("stdlib")).resolve()
        unused = [standard / "test", standard / "site-packages", base / "share", base / "pkgs"]
        searched = [Path(entry).resolve() for entry in sys.path]
        link_inputs(
            base, target / "base", [*hidden, *(path for path in unused if path not in searched)]
        )
        binary, libraries = target / "base" / binary.relative_to(base), target / "base/lib"
    if prefix == base:
        return Python(binary, [base], libraries)

    # A virtual environment names its interpreter by path, so ours gets a new front.
    venv = target / "venv"
    make_folder(venv / "bin")
    for entry in (*prefix.iterdir(), *(prefix / "bin").iterdir()):
        shown = venv / entry.relative_to(prefix)
        if entry.name.startswith("python") and entry.resolve() == Path(sys.executable).resolve():
            shown.symlink_to(binary)
        elif entry.name == "pyvenv.cfg":
            kept = [line for line in entry.read_text().splitlines() if line.startswith("include-")]
            shown.write_text("\n".join([f"home = {binary.parent}", *kept, ""]))
            shown.chmod(0o644)
        elif shown != venv / "bin" and is_public(prefix):
            shown.symlink_to(entry)
        elif shown != venv / "bin":
            link_inputs(entry, shown, hidden)
    return Python(venv / "bin" / Path(sys.executable).name, [base, prefix], libraries)
