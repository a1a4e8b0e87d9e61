"""The architecture registry. The first clean, scored run of some model code owns it."""

import hashlib
from collections.abc import Mapping

from prism_core.intake import file_class
from prism_core.submission import Submission
from prism_resources.platform import Platform
from prism_resources.store import Transaction


def architecture_digest(files: Mapping[str, bytes]) -> str | None:
    """Over the model code that a patch touched. None if it touched none."""
    model_code = sorted(path for path in files if file_class(path) == "arch")
    listing = "".join(f"{path}\0{hashlib.sha256(files[path]).hexdigest()}\0" for path in model_code)
    return hashlib.sha256(listing.encode()).hexdigest() if model_code else None


def register_architecture(platform: Platform, tx: Transaction, submission: Submission) -> None:
    files = platform.pin.check(tx.submissions.bundle(submission.id)).files
    if digest := architecture_digest(files):
        tx.submissions.update(
            submission.id, arch_id=tx.architectures.register(digest, submission.id)
        )
