"""Keeps the results of work that is done in chunks, until they are applied together."""

import contextlib
import pickle
import shutil
import time
from typing import Generic, TypeVar

from prism_core.errors import OperatorFault
from prism_resources.files import write_file
from prism_resources.home import Home

KEPT_S = 24 * 3600
T = TypeVar("T")


class ChunkResults(Generic[T]):
    """A folder in the shared home. A result appears whole, so a chunk may be done twice at once.

    Results are pickled, so it holds only what PRISM computed, and never a miner's file.
    """

    def __init__(self, home: Home, name: str) -> None:
        self._folder = home.chunk_results / name

    def put(self, name: str, result: T) -> None:
        write_file(self._folder / name, pickle.dumps(result))

    def get(self, name: str) -> T:
        try:
            result: T = pickle.loads((self._folder / name).read_bytes())
        except FileNotFoundError:
            raise OperatorFault(
                f"{self._folder / name} is missing: launch the whole job again, "
                "and check that every worker shares PRISM_HOME"
            ) from None
        return result

    def clear(self) -> None:
        """Deletes these results, and any that failed runs left behind a day ago or more."""
        shutil.rmtree(self._folder, ignore_errors=True)
        for other in self._folder.parent.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if other.stat().st_mtime < time.time() - KEPT_S:
                    shutil.rmtree(other, ignore_errors=True)
