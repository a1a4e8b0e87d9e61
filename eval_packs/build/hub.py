"""Streams rows from the Hugging Face Hub, at commits that are fixed first and recorded.

HELMET is published as one large archive, and LongBench as one large JSON array. Each is read in a
single pass and never stored.
"""

import hashlib
import re
import tarfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice, zip_longest
from typing import IO, cast

from eval_packs.build.sources import Supply
from eval_packs.pack.files import Source
from eval_packs.pack.rows import Row, parse_line
from eval_packs.pack.tasks import TASKS, HelmetFiles, HubSplit, Task
from prism_core.errors import PrismError

ARCHIVE = "data.tar.gz"
CORPORA = ("nq", "triviaqa", "hotpotqa", "popqa")
_LINES_A_FILE = 3000
_MEMBER = re.compile(rf"(?:^|/)kilt/({'|'.join(CORPORA)})[-_].*_k(\d+)_dep\d+\.jsonl$")

_TIMEOUT_SECONDS = 10
_USE_LOCAL_FILES = "To build from local <task>.jsonl or .parquet files, pass --from DIR."


def read_archive(archive: IO[bytes], wanted: Sequence[HelmetFiles]) -> dict[HelmetFiles, list[Row]]:
    """Returns one row for each HELMET question. The corpora take turns, so a prefix mixes them.

    Upstream repeats a question for each count of passages and each depth of the gold one. The
    version with the lowest hash that has passages is kept, which spreads the rows over both.
    """
    unread = {(corpus, k): files for files in wanted for k in files.passages for corpus in CORPORA}
    kept: dict[tuple[HelmetFiles, str], dict[str, tuple[tuple[bool, bytes], Row]]] = {}
    for name, corpus, passages, lines in _members(archive):
        if (files := unread.pop((corpus, passages), None)) is None:
            continue
        questions = kept.setdefault((files, corpus), {})
        for number, line in enumerate(islice(lines, _LINES_A_FILE), start=1):
            if line.strip():
                row = parse_line(line.decode(), f"{ARCHIVE}/{name}, line {number}")
                row.values["corpus"] = corpus
                # Rows with no question stay apart, so that the build can count them.
                question = str(row.values.get("question") or row.values.get("answers"))
                rank = not row.values.get("ctxs"), hashlib.sha256(line).digest()
                if question not in questions or rank < questions[question][0]:
                    questions[question] = rank, row
        if not unread:
            break
    if unread:
        corpus, passages = next(iter(unread))
        raise PrismError(f"HELMET's {ARCHIVE} has no {corpus} file with {passages} passages.")
    turns = {files: zip_longest(*(kept[files, c].values() for c in CORPORA)) for files in wanted}
    return {files: [row for _, row in filter(None, chain(*turns[files]))] for files in wanted}


def _members(archive: IO[bytes]) -> Iterator[tuple[str, str, int, IO[bytes]]]:
    with tarfile.open(fileobj=archive, mode="r|gz") as tar:
        for member in tar:
            match = _MEMBER.search(member.name) if member.isfile() else None
            if match and (lines := tar.extractfile(member)):
                yield member.name, match[1], int(match[2]), lines


def read_array(file: IO[bytes], place: str) -> Iterator[Row]:
    """Yields the rows of one JSON array, which `datasets` would hold at 14 times its size."""
    import ijson

    # The parser scans an unfinished string again for each piece, and a document can be 16 MB.
    rows = ijson.items(file, "item", use_float=True, buf_size=4 << 20)
    for number, values in enumerate(rows):
        yield Row(f"{place}, row {number}", values if isinstance(values, dict) else {})


class Hub:
    """Serves one build, which reads each repository at one commit and HELMET's archive once.

    That commit is the one in `commits`, or else the repository's newest.
    """

    def __init__(self, commits: Mapping[str, str]) -> None:
        self._commits = commits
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
            config=hub.array or hub.config or hub.data_dir,
            split=hub.split,
            revision=self._revision(hub.repo),
            labels="upstream",
        )
        further = {split: _stream(hub, split, source) for split in hub.further}
        return Supply(source, _stream(hub, hub.split, source), further)

    def _from_archive(self, hub: HelmetFiles) -> Supply:
        revision = self._revision(hub.repo)
        if not self._helmet:
            wanted = [task.hub for task in TASKS if isinstance(task.hub, HelmetFiles)]
            with _open(hub.repo, revision, ARCHIVE) as archive:
                self._helmet = read_archive(archive, wanted)
        source = Source(
            origin="hub", name=hub.repo, config=ARCHIVE, revision=revision, labels="upstream"
        )
        return Supply(source, iter(self._helmet[hub]))

    def _revision(self, repo: str) -> str | None:
        from huggingface_hub import HfApi
        from huggingface_hub.errors import RevisionNotFoundError

        if repo not in self._revisions:
            commit = self._commits.get(repo)
            # One attempt with a short timeout: `datasets` itself would retry a dead host at length.
            with _reading(repo):
                try:
                    info = HfApi().dataset_info(repo, revision=commit, timeout=_TIMEOUT_SECONDS)
                except RevisionNotFoundError as error:
                    raise PrismError(
                        f"{repo} no longer has commit {commit}, which the earlier packs were built "
                        "from. Materialise `eval_pack` with `newest_commits: true`."
                    ) from error
            self._revisions[repo] = info.sha
        return self._revisions[repo]


def _permitted(hub: HubSplit) -> HubSplit:
    """Returns the fallback if access is denied. An outage raises, so it cannot alter a pack."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import GatedRepoError

    if hub.if_denied is not None:
        try:
            HfApi().auth_check(hub.repo, repo_type="dataset")
        except GatedRepoError:
            return hub.if_denied
    return hub


def _open(repo: str, revision: str | None, name: str) -> IO[bytes]:
    from huggingface_hub import HfFileSystem

    path = f"datasets/{repo}@{revision}/{name}"
    return cast(IO[bytes], HfFileSystem().open(path, "rb", block_size=32 << 20))


def _stream(hub: HubSplit, split: str, source: Source) -> Iterator[Row]:
    with _reading(hub.repo):
        if hub.array:
            with _open(hub.repo, source.revision, hub.array) as file:
                yield from read_array(file, f"{hub.repo} ({hub.array})")
            return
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
        from ijson import JSONError
        from pyarrow import ArrowException
    except ImportError as error:
        raise PrismError(f"Reading the Hub needs the [server] extra. {_USE_LOCAL_FILES}") from error

    # huggingface_hub lets its HTTP library's errors through. That library differs between
    # releases, but its error class is always the first base of the Hub's own.
    http_error = cast(type[Exception], HfHubHTTPError.__bases__[0])
    damaged = (ArrowException, JSONError, tarfile.TarError, zlib.error, EOFError)
    try:
        yield
    except (http_error, *damaged, OSError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise PrismError(
            f"Cannot read {repo} from the Hugging Face Hub ({cause}). {_USE_LOCAL_FILES}"
        ) from error
