"""Defines the bundle that a miner submits: a pin id, a patch and an optional prism.toml.

prism.toml is scanned as `key = value` lines, because manifests in use are not always valid TOML.
"""

import difflib
import hashlib
import re
from dataclasses import dataclass, field

from prism_core.errors import Refusal
from prism_core.intake.limits import MAX_MANIFEST_BYTES, MAX_PIN_ID_CHARS
from prism_core.intake.paths import check_path
from prism_core.intake.text import excerpt, is_storable

DEFAULT_ENTRY = "nemo_automodel/recipes/llm/train_ft.py"
ENTRY_KEYS = ("entry", "train_script", "train_entry")
MODEL_CONFIG_KEYS = ("model_config", "config")

_QUOTES = "\"'\u2018\u2019\u201c\u201d"  # TextEdit curls them as they are typed
_QUOTED = re.compile(f"[{_QUOTES}]{{1,3}}([^{_QUOTES}]*)[{_QUOTES}]")


def path_setting(manifest: str, keys: tuple[str, ...]) -> str | None:
    """Returns the tree-relative path under the first of `keys` that is set, in any table."""
    for key in keys:
        lines = _lines_by_value(manifest, key)
        if len(lines) > 1:
            first, second, *_ = lines.values()
            raise Refusal(
                "patch",
                f"prism.toml gives `{key}` different values on lines {first} and {second}, "
                "and table headers are ignored. Keep one of them.",
            )
        if lines:
            [(path, number)] = lines.items()
            check_path(path, where=f"prism.toml, line {number}", escape_code="patch")
            return path
    return None


def _lines_by_value(manifest: str, key: str) -> dict[str, int]:
    lines: dict[str, int] = {}
    for number, line in enumerate(re.split(r"\r\n?|\n", manifest), start=1):
        name, _, value = line.partition("=")
        if name.strip().strip(_QUOTES) == key and (path := _path(value.strip())):
            lines.setdefault(path, number)
    return lines


def _path(value: str) -> str:
    quoted = _QUOTED.match(value)
    path = quoted[1] if quoted else value.partition("#")[0]
    return re.sub(r"\\+", "/", path.strip()).removeprefix("./")


@dataclass(frozen=True)
class Bundle:
    pin_id: str
    patch: bytes = field(repr=False)
    """The patch exactly as uploaded, because the submission id is its hash."""
    prism_toml: str | None = None

    @property
    def submission_id(self) -> str:
        """The hash of the pin id and the patch. The hotkey and prism.toml do not affect it."""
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
    """Makes a bundle from an upload's three members. The patch is checked later, on the pin."""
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
    _check_spelling(text := text.removeprefix("\ufeff"))
    return text


def _check_spelling(manifest: str) -> None:
    """Other keys are ignored, so a slip in one of ours would choose another file in silence."""
    pairs = (line.partition("=") for line in manifest.splitlines())
    names = {name.strip().strip(_QUOTES) for name, equals, _ in pairs if equals and "#" not in name}
    for keys in (ENTRY_KEYS, MODEL_CONFIG_KEYS):
        for name in sorted(names) if names.isdisjoint(keys) else ():
            if meant := difflib.get_close_matches(name.lower(), keys, n=1, cutoff=0.8):
                message = f"prism.toml has the key {excerpt(name)}. Did you mean `{meant[0]}`?"
                raise Refusal("patch", message)
