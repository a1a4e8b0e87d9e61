"""Reads the JSON form of a submission. Checks run in the order in which the API documents them."""

import base64
import json
from dataclasses import dataclass, field

from prism_core.errors import Refusal
from prism_core.intake.archive import read_zip
from prism_core.intake.bundle import Bundle, assemble
from prism_core.intake.limits import MAX_LABEL_CHARS
from prism_core.intake.text import is_storable

_POD_OVERRIDES = (
    "image",
    "docker_image",
    "image_digest",
    "cmd",
    "command",
    "entrypoint",
    "template",
    "template_id",
)
_LEGACY_KEYS = ("architecture_py", "training_py", "arch_id")
_SEND_SOURCES = "Send `automodel_base` with `automodel_patch`, or a ZIP of both as `zip_base64`."


@dataclass(frozen=True)
class JsonSubmission:
    bundle: Bundle
    miner_hotkey: str
    """The text as it was sent, which has not yet been checked to be a hotkey."""
    label: str | None
    archive: bytes | None = field(default=None, repr=False, compare=False)
    """The ZIP that the bundle came in, if it came in one."""


def read_json(data: bytes) -> JsonSubmission:
    """Returns the submission in a request body. Unknown keys are ignored."""
    body = _object(data)
    if override := next((key for key in _POD_OVERRIDES if key in body), None):
        raise Refusal(
            "miner_image_override",
            f"Remove `{override}`: every run uses the recipe's image and command. "
            "Add dependencies through a requirements.txt in the patch.",
        )
    hotkey = _string(body, "miner_hotkey")
    if hotkey is None:
        raise Refusal("invalid_submission", "The JSON body lacks `miner_hotkey`. Add your hotkey.")
    label = _string(body, "label")
    if label is not None and (len(label) > MAX_LABEL_CHARS or not is_storable(label)):
        raise Refusal(
            "invalid_submission",
            f"`label` must be at most {MAX_LABEL_CHARS} characters, with no NUL or lone surrogate.",
        )
    bundle, archive = _bundle(body)
    return JsonSubmission(bundle, hotkey, label, archive)


def _object(data: bytes) -> dict[str, object]:
    try:
        body = json.loads(data)
    except RecursionError as error:
        raise Refusal(
            "invalid_submission", "The JSON body is nested too deeply. Send one flat object."
        ) from error
    except ValueError as error:
        raise Refusal(
            "invalid_submission",
            f"The body is not valid JSON ({error}). "
            "To upload a ZIP as it is, set `Content-Type: application/zip`.",
        ) from error
    if not isinstance(body, dict):
        raise Refusal("invalid_submission", f"The JSON body must be an object. {_SEND_SOURCES}")
    return body


def _string(body: dict[str, object], key: str) -> str | None:
    value = body.get(key)
    if value is None or isinstance(value, str):
        return value
    raise Refusal("invalid_submission", f"`{key}` must be a JSON string.")


def _bundle(body: dict[str, object]) -> tuple[Bundle, bytes | None]:
    base, patch, manifest, archive = (
        _string(body, key)
        for key in ("automodel_base", "automodel_patch", "prism_toml", "zip_base64")
    )
    if base is not None and patch is not None:
        # A lone surrogate gets through here, to be refused like any patch that is not UTF-8.
        return assemble(base, patch.encode(errors="surrogatepass"), manifest), None
    if base is not None or patch is not None:
        missing = "automodel_base" if base is None else "automodel_patch"
        raise Refusal("unsupported_layout", f"The JSON body lacks `{missing}`. {_SEND_SOURCES}")
    if archive is not None:
        return read_zip(data := _decode_base64(archive)), data
    if legacy := next((key for key in _LEGACY_KEYS if body.get(key) is not None), None):
        raise Refusal(
            "unsupported_layout",
            f"`{legacy}` belongs to a 1.x layout that is no longer accepted. {_SEND_SOURCES}",
        )
    raise Refusal("invalid_request", f"The JSON body has no sources. {_SEND_SOURCES}")


def _decode_base64(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)  # `base64` wraps its lines
    except ValueError as error:
        raise Refusal(
            "zip", "`zip_base64` is not base64. Use the standard alphabet, with padding."
        ) from error
