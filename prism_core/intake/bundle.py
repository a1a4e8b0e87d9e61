"""What a miner submits, whichever way it travelled."""

import hashlib
from dataclasses import dataclass, field

from prism_core.errors import Refusal
from prism_core.intake.limits import MAX_MANIFEST_BYTES, MAX_PIN_ID_CHARS
from prism_core.intake.manifest import DEFAULT_ENTRY, ENTRY_KEYS, MODEL_CONFIG_KEYS, path_setting
from prism_core.intake.text import excerpt, is_storable


@dataclass(frozen=True)
class Bundle:
    pin_id: str
    patch: bytes = field(repr=False)
    """Exactly as uploaded, because the id is its hash."""
    prism_toml: str | None = None

    @property
    def submission_id(self) -> str:
        """Neither the hotkey nor prism.toml enters it: the same code is the same submission."""
        return hashlib.sha256(self.pin_id.encode() + b"\0" + self.patch).hexdigest()

    @property
    def entry(self) -> str:
        """The file that defines `build_model` and `train`. Refuses an unsafe path."""
        return path_setting(self.prism_toml or "", ENTRY_KEYS) or DEFAULT_ENTRY

    @property
    def model_config(self) -> str | None:
        """The config file whose path is handed to the entry. Refuses an unsafe path."""
        return path_setting(self.prism_toml or "", MODEL_CONFIG_KEYS)


def assemble(base: str, patch: bytes, prism_toml: str | None) -> Bundle:
    """A bundle from the three members of an upload. The patch is judged later, on the pin."""
    return Bundle(_pin_id(base), patch, None if prism_toml is None else _manifest(prism_toml))


def _pin_id(base: str) -> str:
    pin_id = base.removeprefix("\ufeff").strip()
    if not 0 < len(pin_id) <= MAX_PIN_ID_CHARS or " " in pin_id or not pin_id.isprintable():
        raise Refusal(
            "zip",
            f"automodel.base must hold one pin id and nothing else, not {excerpt(pin_id)}. "
            "Copy `automodel_pin_id` from /v1/recipe into it.",
        )
    return pin_id


def _manifest(text: str) -> str:
    if not is_storable(text):
        raise Refusal("zip", "prism.toml holds a NUL or a lone surrogate. Save it as UTF-8 text.")
    if len(text.encode()) > MAX_MANIFEST_BYTES:
        raise Refusal(
            "zip",
            f"prism.toml is larger than {MAX_MANIFEST_BYTES:,} bytes. "
            "Only `entry` and `model_config` are read from it; move the rest into the patch.",
        )
    return text.removeprefix("\ufeff")
