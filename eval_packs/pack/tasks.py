"""The table of a pack's files: where each comes from, and the names it is reported under."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from eval_packs.pack import benchmark_columns, columns, stand_ins
from eval_packs.pack.columns import Columns
from eval_packs.pack.rows import Row
from prism_core.errors import PrismError

PROTOCOL = "lm-eval-0shot/1"
"""Names the prompts and metrics. Scores under different protocols do not compare."""

GROUPS = ("g1", "g2", "g3", "g4", "g5", "g6", "g7", "g8")

Privacy = Literal["mirrored", "drawn", "drawn_if_spare", "public"]
"""What a private pack holds: a draw and the public rows beside it; a draw; a draw if the source
can fill the file a second time, and else the public rows; or always the public rows."""


@dataclass(frozen=True)
class HubSplit:
    repo: str
    config: str | None = "default"
    split: str = "validation"
    further: tuple[str, ...] = ()
    """The other labelled splits, which only a private draw reads."""
    data_dir: str | None = None
    if_denied: "HubSplit | None" = None
    """Read in place of a gated repository that the operator has no access to."""


@dataclass(frozen=True)
class HelmetFiles:
    """The files of HELMET's archive that have this many passages a question."""

    passages: tuple[int, ...]
    repo: str = "princeton-nlp/HELMET"


@dataclass(frozen=True)
class StandIn:
    """A local file that serves where a folder has none of a source's own."""

    local: str
    replaces: str
    recast: Callable[[Iterable[Row]], Iterator[Row]] = iter


@dataclass(frozen=True, kw_only=True)
class Task:
    group: str
    name: str
    columns: type[Columns]
    hub: HubSplit | HelmetFiles
    local: str
    """The name of its local or embedded source, less the suffix."""
    stand_in: StandIn | None = None
    privacy: Privacy
    rows: int
    """How many a pack takes unless told otherwise."""
    metric: str
    """The key that its rows count towards, or serve."""
    cluster: str
    """In G1 and G2, each item is its own bootstrap cluster, named `<cluster>#<position>`."""

    @property
    def file(self) -> str:
        return f"{self.group}/{self.name}.jsonl"

    @property
    def mirror_file(self) -> str:
        return f"mirror/{self.file}"


def _g1(name: str, hub: HubSplit) -> Task:
    is_fresh = name == "fresh_crawl"
    return Task(
        group="g1",
        name=name,
        columns=columns.Document,
        hub=hub,
        local="fresh" if is_fresh else name,
        stand_in=StandIn("news", "a fresh crawl") if is_fresh else None,
        privacy="drawn_if_spare",
        rows=400,
        metric=f"org.g1.bits_per_byte_{name}",
        cluster="fresh" if is_fresh else f"domain/{name}",
    )


def _g2(
    name: str,
    columns: type[Columns],
    rows: int,
    hub: HubSplit,
    *,
    metric: str | None = None,
    cluster: str | None = None,
) -> Task:
    return Task(
        group="g2",
        name=name,
        columns=columns,
        hub=hub,
        local=name,
        privacy="mirrored",
        rows=rows,
        metric=f"org.g2.{metric or name}_acc",
        cluster=f"g2/{cluster or name}",
    )


_TRAIN, _TEST_AND_TRAIN = ("train",), ("test", "train")
_WIKITEXT = HubSplit("Salesforce/wikitext", "wikitext-103-raw-v1", "test", ("validation",))

TASKS = (
    _g1("code", HubSplit("bigcode/the-stack-smol", None, "train", data_dir="data/python")),
    _g1("prose", HubSplit("allenai/paloma", "c4_en", "val", ("test",), if_denied=_WIKITEXT)),
    _g1("math", HubSplit("HuggingFaceTB/finemath", "finemath-3plus", "train")),
    _g1("fresh_crawl", HubSplit("HuggingFaceFW/fineweb", "CC-MAIN-2025-26", "train")),
    _g2(
        "lambada",
        benchmark_columns.Lambada,
        400,
        HubSplit("EleutherAI/lambada_openai", split="test"),
        metric="lambada_strict",
        cluster="lambada_strict",
    ),
    _g2("hellaswag", benchmark_columns.HellaSwag, 400, HubSplit("Rowan/hellaswag", further=_TRAIN)),
    # The copy that lm-evaluation-harness reads; `datasets` no longer runs loading scripts.
    _g2("piqa", benchmark_columns.Piqa, 400, HubSplit("baber/piqa", further=_TRAIN)),
    _g2(
        "arc_easy",
        benchmark_columns.Arc,
        400,
        HubSplit("allenai/ai2_arc", "ARC-Easy", further=_TEST_AND_TRAIN),
    ),
    _g2(
        "arc_challenge",
        benchmark_columns.Arc,
        200,
        HubSplit("allenai/ai2_arc", "ARC-Challenge", further=_TEST_AND_TRAIN),
    ),
    _g2(
        "winogrande",
        benchmark_columns.Winogrande,
        200,
        HubSplit("allenai/winogrande", "winogrande_xl", further=_TRAIN),
    ),
    _g2("boolq", benchmark_columns.BoolQ, 200, HubSplit("google/boolq", further=_TRAIN)),
    _g2(
        "openbookqa",
        benchmark_columns.OpenBookQa,
        200,
        HubSplit("allenai/openbookqa", "main", further=_TEST_AND_TRAIN),
        metric="obqa",
    ),
    Task(
        group="g5",
        name="filler",
        columns=columns.Filler,
        hub=HubSplit("emozilla/pg19-test", split="test"),
        local="filler",
        privacy="drawn_if_spare",
        rows=32,
        metric="org.g5.babilong_acc",
        cluster="filler",
    ),
    Task(
        group="g5",
        name="ruler_qa",
        columns=columns.Squad,
        hub=HubSplit("rajpurkar/squad", "plain_text", further=_TRAIN),
        local="squad",
        privacy="drawn",
        rows=200,
        metric="org.g5.ruler_acc",
        cluster="ruler_qa",
    ),
    Task(
        group="g5",
        name="natural_mcq",
        columns=columns.LongBench,
        hub=HubSplit("zai-org/LongBench-v2", split="train"),
        local="longbench",
        stand_in=StandIn("squad", "LongBench-v2", stand_ins.as_longbench),
        privacy="mirrored",
        rows=64,
        metric="org.g5.natural_mcq_acc",
        cluster="natural_mcq",
    ),
    # Before helmet_rag, which leaves out the questions that these rows answer.
    Task(
        group="g5",
        name="helmet_demos",
        columns=columns.HelmetDemo,
        hub=HelmetFiles(passages=(3,)),
        local="helmet_demos",
        stand_in=StandIn("squad", "HELMET", stand_ins.as_helmet_demos),
        privacy="public",
        rows=32,
        metric="org.g5.helmet_rag_acc",
        cluster="helmet_demos",
    ),
    Task(
        group="g5",
        name="helmet_rag",
        columns=columns.Helmet,
        hub=HelmetFiles(passages=(50, 105)),
        local="helmet_rag",
        stand_in=StandIn("squad", "HELMET", stand_ins.as_helmet_rag),
        privacy="mirrored",
        rows=96,
        metric="org.g5.helmet_rag_acc",
        cluster="helmet_rag",
    ),
)

G2_TASKS = tuple(task.name for task in TASKS if task.group == "g2")


def tasks_in(groups: Sequence[str]) -> list[Task]:
    """Every task of these groups, in the table's order however the groups were listed."""
    for group in groups:
        if group not in GROUPS:
            raise PrismError(f"There is no group {group!r}. Choose from: {', '.join(GROUPS)}.")
    return [task for task in TASKS if task.group in groups]


def task(group: str, name: str) -> Task:
    tasks = {each.name: each for each in tasks_in([group])}
    if name not in tasks:
        raise PrismError(f"{group} has no task {name!r}. It has: {', '.join(tasks) or 'none'}.")
    return tasks[name]
