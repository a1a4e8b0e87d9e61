"""Put the dev pin on disk."""

import errno
import tempfile
from pathlib import Path

from prism_resources.dev_pin import FILES
from prism_resources.pin.tree import File, write_tree


def stage_dev_pin(destination: Path) -> None:
    """Write the dev pin in one rename, so that nobody sees half of it.

    A folder that already has content is left alone, for `Pin.verify` to judge.
    """
    if destination.is_dir() and any(destination.iterdir()):
        return
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".staging-") as scratch:
        tree = Path(scratch) / "pin"
        write_tree(tree, ((path, File(text.encode())) for path, text in FILES.items()))
        try:
            tree.rename(destination)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # another process was first
                raise
