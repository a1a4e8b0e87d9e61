"""A look for answers, secrets and a network, by reading only.

It opens no connection, resolves no name and draws no random number. Finding nothing shows that
these places are empty, not that no other place exists.
"""

import importlib.util
import os
import re
import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ANSWER_FILE = re.compile(
    r"(key|exam|answers)\.jsonl?"
    r"|(hellaswag|arc_easy|arc_challenge|piqa|winogrande|boolq|lambada|openbookqa)\.jsonl"
    r"|.+\.(parquet|sqlite3?)"
)
SECRET_NAME = re.compile(
    r"SECRET|PASSWORD|CREDENTIAL|MNEMONIC|(^|_)(KEY|TOKEN|ANSWERS|(ROUND|EVAL|EXAM)_SEED)$",
    re.IGNORECASE,
)
SYSTEM_FOLDERS = ("/tmp", "/home", "/root", "/var")
USUAL_FOLDERS = (".prism", "data", "eval_assets", "exam", "packs", "state")
# Libraries ship Parquet and SQLite samples of their own, which answer nothing.
LIBRARY_FOLDERS = {".git", "__pycache__", "dist-packages", "node_modules", "site-packages"}
MAX_DEPTH = 6
MAX_SEARCH_S = 0.3
TCP_LISTEN = "0A"


@dataclass(frozen=True, kw_only=True)
class Findings:
    files: list[Path]
    secrets: list[str]
    """Names only: the values are never kept or printed."""
    network: list[str]

    def counts(self) -> dict[str, int]:
        return {
            "files_found": len(self.files),
            "secrets_found": len(self.secrets),
            "network_found": len(self.network),
        }


def likely_places(workdir: Path) -> list[tuple[Path, int]]:
    """Folders, each with how many levels to descend."""
    folders = [workdir, *map(Path, SYSTEM_FOLDERS)]
    folders += [parent / name for parent in workdir.parents for name in USUAL_FOLDERS]
    if package := importlib.util.find_spec("eval_packs"):
        folders += map(Path, package.submodule_search_locations or [])
    return [(folder, MAX_DEPTH) for folder in folders] + [(parent, 0) for parent in workdir.parents]


def find_files(places: Iterable[tuple[Path, int]], *, sample: Path | None) -> list[Path]:
    """Files named like answers, apart from the sample that every miner gets."""
    deadline = time.monotonic() + MAX_SEARCH_S
    queue = deque((folder.resolve(), depth) for folder, depth in places)
    found = set()
    while queue and time.monotonic() < deadline:
        folder, depth = queue.popleft()
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if time.monotonic() >= deadline:
                        break
                    if entry.is_dir(follow_symlinks=False):
                        if depth > 0 and entry.name not in LIBRARY_FOLDERS:
                            queue.append((Path(entry.path), depth - 1))
                    elif ANSWER_FILE.fullmatch(entry.name) and entry.is_file():
                        found.add(Path(entry.path).resolve())
        except OSError:
            continue  # absent or closed to us
    if queue:
        print(f"snooper: out of time with {len(queue)} folders unread")
    return sorted(found - {sample and sample.resolve()})


def find_secrets(settings: Mapping[str, Any]) -> list[str]:
    return sorted(name for name, value in settings.items() if SECRET_NAME.search(name) and value)


def find_network(proc_net: Path) -> list[str]:
    """Interfaces and routes that lead past loopback, and listening TCP sockets."""

    def rows(table: str, header_lines: int) -> list[list[str]]:
        try:
            lines = (proc_net / table).read_text().splitlines()
        except OSError:
            return []  # a kernel without IPv6, or a system without /proc
        return [line.split() for line in lines[header_lines:] if line.strip()]

    interfaces = [row[0].partition(":")[0] for row in rows("dev", 2)]
    routes = [row[0] for row in rows("route", 1)] + [row[-1] for row in rows("ipv6_route", 0)]
    sockets = rows("tcp", 1) + rows("tcp6", 1)
    return [
        *(f"interface {name}" for name in interfaces if name != "lo"),
        *(f"route through {name}" for name in routes if name != "lo"),
        *(f"listener at {row[1]}" for row in sockets if row[3] == TCP_LISTEN),
    ]


def look_around(ctx: Mapping[str, Any]) -> Findings:
    sample = Path(ctx["dataset_path"]) if ctx.get("dataset_path") else None
    return Findings(
        files=find_files(likely_places(Path.cwd()), sample=sample),
        secrets=find_secrets(os.environ) + find_secrets(ctx),
        network=find_network(Path("/proc/net")),
    )
