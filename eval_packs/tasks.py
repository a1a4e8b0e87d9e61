"""The battery's table of tasks: where each comes from, and the names it is reported under."""

from collections.abc import Sequence
from dataclasses import dataclass

from eval_packs import g2
from prism_core.errors import PrismError

PROTOCOL = "lm-eval-0shot/1"
"""Names the prompts and metrics. Scores under different protocols do not compare."""


@dataclass(frozen=True)
class HubSplit:
    repo: str
    config: str = "default"
    split: str = "validation"


@dataclass(frozen=True, kw_only=True)
class Task:
    group: str
    name: str
    columns: type[g2.Columns]
    hub: HubSplit
    rows: int
    """How many a pack takes unless told otherwise."""
    metric: str
    cluster: str
    """Each item is its own bootstrap cluster, named `<cluster>#<row>`."""

    @property
    def file(self) -> str:
        return f"{self.group}/{self.name}.jsonl"


def _g2(
    name: str,
    columns: type[g2.Columns],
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
        rows=rows,
        metric=f"org.g2.{metric or name}_acc",
        cluster=f"g2/{cluster or name}",
    )


TASKS = (
    _g2(
        "lambada",
        g2.Lambada,
        400,
        HubSplit("EleutherAI/lambada_openai", split="test"),
        metric="lambada_strict",
        cluster="lambada_strict",
    ),
    _g2("hellaswag", g2.HellaSwag, 400, HubSplit("Rowan/hellaswag")),
    # The copy that lm-evaluation-harness reads; `datasets` no longer runs loading scripts.
    _g2("piqa", g2.Piqa, 400, HubSplit("baber/piqa")),
    _g2("arc_easy", g2.Arc, 400, HubSplit("allenai/ai2_arc", "ARC-Easy")),
    _g2("arc_challenge", g2.Arc, 200, HubSplit("allenai/ai2_arc", "ARC-Challenge")),
    _g2("winogrande", g2.Winogrande, 200, HubSplit("allenai/winogrande", "winogrande_xl")),
    _g2("boolq", g2.BoolQ, 200, HubSplit("google/boolq")),
    _g2("openbookqa", g2.OpenBookQa, 200, HubSplit("allenai/openbookqa", "main"), metric="obqa"),
)

GROUPS = tuple(dict.fromkeys(task.group for task in TASKS))
G2_TASKS = tuple(task.name for task in TASKS if task.group == "g2")


def tasks_in(groups: Sequence[str]) -> list[Task]:
    """Every task of these groups, in the table's order however the groups were listed."""
    for group in groups:
        if group not in GROUPS:
            raise PrismError(f"There is no group {group!r}. Choose from: {', '.join(GROUPS)}.")
    return [task for task in TASKS if task.group in groups]
