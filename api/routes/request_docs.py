"""Describes in OpenAPI the headers and bodies that routes read by hand, as raw bytes."""

from prism_core.intake import DEV_PIN_ID, new_files_patch
from prism_core.intake.limits import MAX_LABEL_CHARS
from prism_core.submission import Json

TEXT = {"type": "string"}
BINARY = {"schema": {"type": "string", "format": "binary"}}
ENTRY = "def build_model(ctx): ...\n\n\ndef train(model, ctx): ...\n"


def _headers(meanings: dict[str, str]) -> list[Json]:
    return [
        {"name": name, "in": "header", "description": meaning, "schema": TEXT}
        for name, meaning in meanings.items()
    ]


SIGNATURE = _headers(
    {
        "X-Bittensor-Version": "`1`, for a request signed in the btauth/1 format.",
        "X-Bittensor-Hotkey": "The signer, as an SS58 address.",
        "X-Bittensor-Nonce": "Unix time in nanoseconds. Each nonce works once.",
        "X-Bittensor-Receiver": "`public_key` of /v1/status, as an SS58 address.",
        "X-Bittensor-Signature": "The sr25519 signature, in hex.",
    }
)
PAYER = _headers(
    {
        "X-Lium-Api-Key": "Pays for a pod on Lium.",
        "X-Verda-Client-Id": "With the next two, pays for a pod on Verda.",
        "X-Verda-Client-Secret": "The secret of that Verda client.",
        "X-Verda-Inference-Key": "The Verda inference key. X-Verda-Api-Key also works.",
        "X-Compute-Provider": "`lium` or `verda`, if keys for both are sent.",
    }
)
NAMED = _headers({"X-Miner-Hotkey": "The miner's hotkey, for a ZIP that is not signed."})
UPLOAD = {
    "required": True,
    "content": {
        "application/json": {
            "schema": {
                "type": "object",
                "properties": {
                    "miner_hotkey": {**TEXT, "description": "Hex or SS58."},
                    "label": {**TEXT, "maxLength": MAX_LABEL_CHARS},
                    "automodel_base": {**TEXT, "description": "`automodel_pin_id` of /v1/recipe."},
                    "automodel_patch": {**TEXT, "description": "The output of `git diff`."},
                    "prism_toml": TEXT,
                    "zip_base64": {**TEXT, "description": "In place of the three above."},
                },
                "required": ["miner_hotkey"],
                "anyOf": [
                    {"required": ["automodel_base", "automodel_patch"]},
                    {"required": ["zip_base64"]},
                ],
            },
            "example": {
                "miner_hotkey": "a1" * 32,
                "label": "my first try",
                "automodel_base": DEV_PIN_ID,
                "automodel_patch": new_files_patch({"nemo_automodel/mine.py": ENTRY}).decode(),
                "prism_toml": 'entry = "nemo_automodel/mine.py"\n',
            },
        },
        "application/zip": BINARY,
    },
}

SUBMIT = {"parameters": [*SIGNATURE, *NAMED, *PAYER], "requestBody": UPLOAD}
PRECHECK = {"parameters": [*SIGNATURE, *NAMED], "requestBody": UPLOAD}
SIGNED = {"parameters": SIGNATURE}
SIGNED_WITH_PAYER = {"parameters": [*SIGNATURE, *PAYER]}
CHECKPOINT = {
    "parameters": _headers(
        {
            "X-Prism-Sha256": "The body's hash, in hex.",
            "X-Prism-N-Params": "Read only if the run was never graded.",
        }
    ),
    "requestBody": {"required": True, "content": {"application/octet-stream": BINARY}},
}
