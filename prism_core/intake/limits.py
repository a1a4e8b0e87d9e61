"""The limits on an upload, and the dev pin's identity.

Intake is open to strangers, so every cost must be bounded. The limits on Python source are with the
parser, in `prism_core.screening.source`.
"""

KIB = 1024
MIB = 1024 * KIB

MAX_BODY_BYTES = 8 * MIB
"""The whole request, ZIP or JSON."""

MAX_ZIP_MEMBERS = 1024
MAX_INFLATED_BYTES = 32 * MIB
"""All members together, counted as they inflate."""

MAX_PATCH_BYTES = 2 * MIB
MAX_COMPRESSED_BYTES = 128 * KIB
"""The patch without its tokenizer, compressed by xz. Unlisted packages count towards it too."""
MAX_FILE_SECTIONS = 512
MAX_TOUCHED_BYTES = 64 * MIB
"""What applying a patch may write: three short lines can copy the pin's largest file."""

MAX_PATH_BYTES = 255
MAX_PATH_DEPTH = 32

MAX_MANIFEST_BYTES = 64 * KIB
MAX_PIN_ID_CHARS = 128
MAX_LABEL_CHARS = 200


DEV_PIN_ID = "automodel@dev-v1"
DEV_PIN_SHA256 = "7a2c4dadb60e94125644f809f98558254b15e948f79197731fdd1b99018848ba"
