"""Where a task's rows come from: the Hub, a local folder, or this package. None backs another."""

from itertools import islice
from pathlib import Path
from typing import cast

from eval_packs.pack import Source, is_pack
from eval_packs.rows import Row, read_rows
from eval_packs.tasks import Task
from prism_core.errors import PrismError

_EMBEDDED = Path(__file__).with_name("public_dev")
_HUB_TIMEOUT_SECONDS = 10
_USE_LOCAL_FILES = "To build from local <task>.jsonl or .parquet files, pass --from DIR."


def from_package(task: Task, limit: int) -> tuple[Source, list[Row]]:
    path = _EMBEDDED / f"{task.name}.jsonl"
    source = Source(origin="embedded", name=path.name, labels="model-labelled")
    return source, read_rows(path, limit)


def from_folder(folder: Path, task: Task, limit: int) -> tuple[Source, list[Row]]:
    if not folder.is_dir():
        raise PrismError(f"{folder} is not a folder. --from takes a folder of benchmark files.")
    names = [f"{task.name}.jsonl", f"{task.name}.parquet"]
    found = sorted(
        path
        for name in names
        for path in folder.rglob(name)
        if not is_pack(path.parent.parent)  # an earlier build's files have the same names
    )
    if not found:
        raise PrismError(f"There is no {' or '.join(names)} under {folder}.")
    if len(found) > 1:
        raise PrismError(
            f"More than one file could be {task.name}: {' and '.join(map(str, found))}. "
            "Keep one, or point --from at a narrower folder."
        )
    source = Source(origin="local", name=found[0].name, labels="as supplied")
    return source, read_rows(found[0], limit)


def from_hub(task: Task, limit: int) -> tuple[Source, list[Row]]:
    """Streams the head of the split, at a commit fixed beforehand so that it can be recorded."""
    try:
        import datasets
        from huggingface_hub import HfApi
        from huggingface_hub.errors import HfHubHTTPError
        from pyarrow import ArrowException
    except ImportError as error:
        raise PrismError(f"Reading the Hub needs the [server] extra. {_USE_LOCAL_FILES}") from error

    # huggingface_hub lets its HTTP library's errors through. That library differs between
    # releases, but its error class is always the first base of the Hub's own.
    http_error = cast(type[Exception], HfHubHTTPError.__bases__[0])
    hub = task.hub
    try:
        # One attempt with a short timeout: `datasets` itself would retry a dead host at length.
        revision = HfApi().dataset_info(hub.repo, timeout=_HUB_TIMEOUT_SECONDS).sha
        stream = datasets.load_dataset(
            hub.repo, hub.config, split=hub.split, revision=revision, streaming=True
        )
        head = list(islice(stream, limit))
    except (http_error, ArrowException, OSError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise PrismError(
            f"Cannot read {hub.repo} from the Hugging Face Hub ({cause}). {_USE_LOCAL_FILES}"
        ) from error
    source = Source(
        origin="hub",
        name=hub.repo,
        config=hub.config,
        split=hub.split,
        revision=revision,
        labels="upstream",
    )
    place = f"{hub.repo} ({hub.config}, {hub.split})"
    return source, [Row(f"{place}, row {number}", values) for number, values in enumerate(head)]
