"""Turns a miner's upload into a bundle and its file sections, or a `Refusal` that says why not.

Read `bundle.py` first. Nothing here uses a disk or a process; `prism_resources.pin` applies
patches.
"""

from prism_core.intake.archive import read_zip, write_zip
from prism_core.intake.bundle import DEFAULT_ENTRY, Bundle
from prism_core.intake.entry import check_entry
from prism_core.intake.json_body import JsonSubmission, read_json
from prism_core.intake.limits import DEV_PIN_ID, DEV_PIN_SHA256, MAX_BODY_BYTES
from prism_core.intake.patch import (
    DiffStat,
    FileClass,
    FileStat,
    Section,
    diffstat,
    file_class,
    parse_patch,
)
from prism_core.intake.paths import new_files_patch

__all__ = [
    "DEFAULT_ENTRY",
    "DEV_PIN_ID",
    "DEV_PIN_SHA256",
    "MAX_BODY_BYTES",
    "Bundle",
    "DiffStat",
    "FileClass",
    "FileStat",
    "JsonSubmission",
    "Section",
    "check_entry",
    "diffstat",
    "file_class",
    "new_files_patch",
    "parse_patch",
    "read_json",
    "read_zip",
    "write_zip",
]
