"""prism.toml, scanned as `key = value` lines: manifests in use are not always valid TOML."""

import re

from prism_core.errors import Refusal
from prism_core.intake.paths import check_path

DEFAULT_ENTRY = "nemo_automodel/recipes/llm/train_ft.py"
ENTRY_KEYS = ("entry", "train_script", "train_entry")
MODEL_CONFIG_KEYS = ("model_config", "config")

_QUOTES = "\"'\u2018\u2019\u201c\u201d"  # TextEdit curls them as they are typed
_QUOTED = re.compile(f"[{_QUOTES}]{{1,3}}([^{_QUOTES}]*)[{_QUOTES}]")


def path_setting(manifest: str, keys: tuple[str, ...]) -> str | None:
    """The tree-relative path under the first of `keys` that is set, in whatever table."""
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
