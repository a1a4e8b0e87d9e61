"""Lists a pack's tasks: where each one's rows come from, and which metric they count towards."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from eval_packs.pack import benchmark_columns as g2
from eval_packs.pack import columns, stand_ins
from eval_packs.pack.columns import Columns
from eval_packs.pack.rows import Row
from prism_core.errors import PrismError

PROTOCOL = "lm-eval-0shot/1"
"""Names the prompts and metrics. Scores under different protocols do not compare."""

GROUPS = ("g1", "g2", "g3", "g4", "g5", "g6", "g7", "g8")

Privacy = Literal["drawn_and_public", "drawn", "drawn_if_spare", "public"]
"""What a private pack holds of a task. `drawn_if_spare` keeps the public rows if the source has
too few others to fill the file."""


@dataclass(frozen=True)
class HubSplit:
    repo: str
    config: str | None = "default"
    split: str = "validation"
    further: tuple[str, ...] = ()
    """The other labelled splits, which only a private draw reads."""
    data_dir: str | None = None
    array: str | None = None
    """The file that holds the split as one JSON array, if it is published so."""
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
    cluster: str = ""
    """In G1 and G2, each item is its own bootstrap cluster, named `<cluster>#<position>`."""

    @property
    def file(self) -> str:
        return f"{self.group}/{self.name}.jsonl"

    @property
    def public_file(self) -> str:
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


def _g2(name: str, columns: type[Columns], rows: int, hub: HubSplit) -> Task:
    reported = "lambada_strict" if name == "lambada" else name
    return Task(
        group="g2",
        name=name,
        columns=columns,
        hub=hub,
        local=name,
        privacy="drawn_and_public",
        rows=rows,
        metric="org.g2.obqa_acc" if name == "openbookqa" else f"org.g2.{reported}_acc",
        cluster=f"g2/{reported}",
    )


_TRAIN, _TEST_AND_TRAIN = ("train",), ("test", "train")
_ARC = "allenai/ai2_arc"
_WIKITEXT = HubSplit("Salesforce/wikitext", "wikitext-103-raw-v1", "test", ("validation",))
_CODEPARROT = HubSplit("codeparrot/codeparrot-clean", None, "train")
_STACK = HubSplit(
    "bigcode/the-stack-smol", None, "train", data_dir="data/python", if_denied=_CODEPARROT
)
_WINOGRANDE = HubSplit("allenai/winogrande", "winogrande_xl", further=_TRAIN)
_OPENBOOKQA = HubSplit("allenai/openbookqa", "main", further=_TEST_AND_TRAIN)

TASKS = (
    _g1("code", _STACK),
    _g1("prose", HubSplit("allenai/paloma", "c4_en", "val", ("test",), if_denied=_WIKITEXT)),
    _g1("math", HubSplit("HuggingFaceTB/finemath", "finemath-3plus", "train")),
    _g1("fresh_crawl", HubSplit("HuggingFaceFW/fineweb", "CC-MAIN-2025-26", "train")),
    _g2("lambada", g2.Lambada, 400, HubSplit("EleutherAI/lambada_openai", split="test")),
    _g2("hellaswag", g2.HellaSwag, 400, HubSplit("Rowan/hellaswag", further=_TRAIN)),
    # The copy that lm-evaluation-harness reads; `datasets` no longer runs loading scripts.
    _g2("piqa", g2.Piqa, 400, HubSplit("baber/piqa", further=_TRAIN)),
    _g2("arc_easy", g2.Arc, 400, HubSplit(_ARC, "ARC-Easy", further=_TEST_AND_TRAIN)),
    _g2("arc_challenge", g2.Arc, 200, HubSplit(_ARC, "ARC-Challenge", further=_TEST_AND_TRAIN)),
    _g2("winogrande", g2.Winogrande, 200, _WINOGRANDE),
    _g2("boolq", g2.BoolQ, 200, HubSplit("google/boolq", further=_TRAIN)),
    _g2("openbookqa", g2.OpenBookQa, 200, _OPENBOOKQA),
    Task(
        group="g5",
        name="filler",
        columns=columns.Filler,
        hub=HubSplit("emozilla/pg19-test", split="test"),
        local="filler",
        privacy="drawn_if_spare",
        rows=32,
        metric="org.g5.babilong_acc",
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
    ),
    Task(
        group="g5",
        name="natural_mcq",
        columns=columns.LongBench,
        hub=HubSplit("zai-org/LongBench-v2", split="train", array="data.json"),
        local="longbench",
        stand_in=StandIn("squad", "LongBench-v2", stand_ins.as_longbench),
        privacy="drawn_and_public",
        rows=64,
        metric="org.g5.natural_mcq_acc",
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
    ),
    Task(
        group="g5",
        name="helmet_rag",
        columns=columns.Helmet,
        hub=HelmetFiles(passages=(50, 105)),
        local="helmet_rag",
        stand_in=StandIn("squad", "HELMET", stand_ins.as_helmet_rag),
        privacy="drawn_and_public",
        rows=96,
        metric="org.g5.helmet_rag_acc",
    ),
)

G2_TASKS = tuple(task.name for task in TASKS if task.group == "g2")


def tasks_in(groups: Sequence[str]) -> list[Task]:
    """Returns every task of these groups, in the order of `TASKS`."""
    for group in groups:
        if group not in GROUPS:
            raise PrismError(f"There is no group {group!r}. Choose from: {', '.join(GROUPS)}.")
    return [task for task in TASKS if task.group in groups]


def task(group: str, name: str) -> Task:
    tasks = {each.name: each for each in tasks_in([group])}
    if name not in tasks:
        raise PrismError(f"{group} has no task {name!r}. It has: {', '.join(tasks) or 'none'}.")
    return tasks[name]
