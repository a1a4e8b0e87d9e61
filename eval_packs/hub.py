"""Rows streamed from the Hugging Face Hub, at commits fixed beforehand and recorded."""

import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from eval_packs import helmet
from eval_packs.pack import Source
from eval_packs.rows import Row
from eval_packs.sources import Supply
from eval_packs.tasks import TASKS, HelmetFiles, HubSplit, Task
from prism_core.errors import PrismError

_TIMEOUT_SECONDS = 10
_USE_LOCAL_FILES = "To build from local <task>.jsonl or .parquet files, pass --from DIR."


class Hub:
    """Serves one build, which reads each repository at one commit and HELMET's archive once."""

    def __init__(self) -> None:
        self._revisions: dict[str, str | None] = {}
        self._helmet: dict[HelmetFiles, list[Row]] = {}

    def supply(self, task: Task) -> Supply:
        with _reading(task.hub.repo):
            if isinstance(task.hub, HelmetFiles):
                return self._from_archive(task.hub)
            return self._from_splits(_permitted(task.hub))

    def _from_splits(self, hub: HubSplit) -> Supply:
        source = Source(
            origin="hub",
            name=hub.repo,
            config=hub.config or hub.data_dir,
            split=hub.split,
            revision=self._revision(hub.repo),
            labels="upstream",
        )
        further = {split: _stream(hub, split, source) for split in hub.further}
        return Supply(source, _stream(hub, hub.split, source), further)

    def _from_archive(self, hub: HelmetFiles) -> Supply:
        from huggingface_hub import HfFileSystem

        revision = self._revision(hub.repo)
        if not self._helmet:
            wanted = [task.hub for task in TASKS if isinstance(task.hub, HelmetFiles)]
            path = f"datasets/{hub.repo}@{revision}/{helmet.ARCHIVE}"
            with HfFileSystem().open(path, "rb", block_size=32 << 20) as archive:
                self._helmet = helmet.read_archive(archive, wanted)
        source = Source(
            origin="hub", name=hub.repo, config=helmet.ARCHIVE, revision=revision, labels="upstream"
        )
        return Supply(source, iter(self._helmet[hub]))

    def _revision(self, repo: str) -> str | None:
        from huggingface_hub import HfApi

        if repo not in self._revisions:
            # One attempt with a short timeout: `datasets` itself would retry a dead host at length.
            with _reading(repo):
                self._revisions[repo] = HfApi().dataset_info(repo, timeout=_TIMEOUT_SECONDS).sha
        return self._revisions[repo]


def _permitted(hub: HubSplit) -> HubSplit:
    """Only a refusal changes the source. An outage fails the build, so it cannot alter a pack."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import GatedRepoError

    if hub.if_denied is not None:
        try:
            HfApi().auth_check(hub.repo, repo_type="dataset")
        except GatedRepoError:
            return hub.if_denied
    return hub


def _stream(hub: HubSplit, split: str, source: Source) -> Iterator[Row]:
    with _reading(hub.repo):
        import datasets

        stream = datasets.load_dataset(
            hub.repo,
            hub.config,
            data_dir=hub.data_dir,
            split=split,
            revision=source.revision,
            streaming=True,
        )
        for number, values in enumerate(stream):
            yield Row(f"{hub.repo} ({source.config}, {split}), row {number}", values)


@contextmanager
def _reading(repo: str) -> Iterator[None]:
    """Turns whatever the libraries raise into one line that names the repository."""
    try:
        import datasets  # noqa: F401
        from huggingface_hub.errors import HfHubHTTPError
        from pyarrow import ArrowException
    except ImportError as error:
        raise PrismError(f"Reading the Hub needs the [server] extra. {_USE_LOCAL_FILES}") from error

    # huggingface_hub lets its HTTP library's errors through. That library differs between
    # releases, but its error class is always the first base of the Hub's own.
    http_error = cast(type[Exception], HfHubHTTPError.__bases__[0])
    damaged = (ArrowException, tarfile.TarError, zlib.error, EOFError)
    try:
        yield
    except (http_error, *damaged, OSError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise PrismError(
            f"Cannot read {repo} from the Hugging Face Hub ({cause}). {_USE_LOCAL_FILES}"
        ) from error
