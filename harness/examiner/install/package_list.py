"""Holds an install to the operator's list of packages, and to the files of an earlier install.

A package is a way to bring data, so only listed projects, and the projects that those require, may
be of any size. What a project requires is read from its file as the index served it, and never from
the jail. All else counts towards a small allowance, its index page too: file names hold data.
"""

import contextlib
import email
import re
import tarfile
import tomllib
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import IO

from harness.protocol.order import PackageRules
from harness.protocol.report import Download

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_METADATA = re.compile(
    r"[^/]+\.dist-info/METADATA|[^/]+/(PKG-INFO|pyproject\.toml|(src/)?[^/]+\.egg-info/requires\.txt)"
)
MAX_METADATA_BYTES = 1 << 20


def project_name(text: str) -> str:
    """Return the normalised name of the project that a requirement starts with, or else ""."""
    name = _NAME.match(text.strip())
    return re.sub(r"[-_.]+", "-", name[0]).lower() if name else ""


class PackageList:
    """Is told of all that the index serves for one install, and then judges the install."""

    def __init__(self, rules: PackageRules) -> None:
        self._rules = rules
        self._earlier: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for file in rules.same_as or ():
            project = project_name(re.split(r"-\d", file.name)[0])
            self._earlier[project][file.name] = file.sha256
        self._bytes: Counter[str] = Counter()
        self._requires: defaultdict[str, set[str]] = defaultdict(set)
        self._changed: list[str] = []

    def offers(self, project: str, file_name: str) -> bool:
        return project not in self._earlier or file_name in self._earlier[project]

    def note_page(self, project: str, page: bytes) -> None:
        self._bytes[project] += len(zlib.compress(page))

    def note_file(self, project: str, file: Download, content: IO[bytes]) -> None:
        self._bytes[project] += file.bytes
        self._requires[project].update(_requirements(file.name, content))
        if self._earlier.get(project, {}).get(file.name, file.sha256) != file.sha256:
            self._changed.append(file.name)

    def breach(self) -> tuple[str, str] | None:
        """Return a reason and a message if the install broke the rules."""
        allowed, pending = set(), {project_name(name) for name in self._rules.listed}
        while pending:
            allowed |= pending
            pending = {name for each in pending for name in self._requires[each]} - allowed
        unlisted = {name: size for name, size in self._bytes.items() if name not in allowed}
        if self._rules.same_as is not None:
            self._changed += sorted(unlisted.keys() - self._earlier.keys())
        if self._changed:
            return "packages_changed", f"{self._changed[0]} is not what the first run installed"
        if (total := sum(unlisted.values())) > self._rules.unlisted_bytes:
            names = ", ".join(sorted(unlisted, key=lambda name: -unlisted[name])[:5])
            return "unlisted_packages", (
                f"packages that are not on the operator's list ({names}) take {total:,} bytes, and "
                f"the patch leaves them {self._rules.unlisted_bytes:,}. /v1/recipe has the list"
            )
        return None


def _requirements(file_name: str, content: IO[bytes]) -> set[str]:
    """Return the projects that a wheel or a source archive needs, to run or to be built."""
    lines: list[str] = []
    # pip refuses an archive that cannot be read, and says why.
    with contextlib.suppress(
        tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, ValueError
    ):
        for name, data in _metadata_files(file_name, content):
            text = data.decode(errors="replace")
            if name.endswith(".toml"):
                lines += tomllib.loads(text).get("build-system", {}).get("requires", [])
            elif name.endswith(".txt"):
                lines += text.splitlines()
            else:
                lines += email.message_from_string(text).get_all("Requires-Dist", [])
    return {project_name(str(line)) for line in lines}


def _metadata_files(file_name: str, content: IO[bytes]) -> Iterator[tuple[str, bytes]]:
    content.seek(0)
    if file_name.endswith((".whl", ".zip")):
        with zipfile.ZipFile(content) as wheel:
            for name in filter(_METADATA.fullmatch, wheel.namelist()):
                yield name, wheel.open(name).read(MAX_METADATA_BYTES)
        return
    with tarfile.open(fileobj=content) as source:
        for member in source:
            if _METADATA.fullmatch(member.name) and (file := source.extractfile(member)):
                yield member.name, file.read(MAX_METADATA_BYTES)
