"""What `prism eval` measured of pretrained models, kept for the top model's card."""

import hashlib
from collections.abc import Collection
from pathlib import Path
from statistics import mean
from typing import Literal

from pydantic import ValidationError

from eval_packs import GRADER_VERSION, Grades
from prism_core.errors import OperatorFault
from prism_core.record import Record
from prism_resources.files import atomic_path
from prism_resources.platform import Platform


class Reference(Record):
    format: Literal[1] = 1
    model: str
    pack_digest: str
    grader_version: int
    rows: dict[str, dict[str, float]]
    """For each G2 metric, the mark of each row, by its place in the pack."""

    def over(self, metric: str, rows: Collection[str]) -> float | None:
        """The metric over just these rows. None unless it sat every one of them."""
        marks = self.rows.get(metric, {})
        return mean(marks[row] for row in rows) if rows and marks.keys() >= {*rows} else None


def record_reference(platform: Platform, model: str, pack_digest: str, grades: Grades) -> None:
    """Keeps nothing if G2 was not asked, or if a question of it went unanswered."""
    items = [item for item in grades.items if item.group == "g2"]
    if items and all(item.answered for item in items):
        rows = {metric: grades.metrics[metric].clusters for metric in {i.metric for i in items}}
        reference = Reference(
            model=model, pack_digest=pack_digest, grader_version=GRADER_VERSION, rows=rows
        )
        with atomic_path(_path(platform, model, pack_digest)) as partial:
            partial.write_text(reference.model_dump_json(), encoding="utf-8")


def find_reference(platform: Platform, model: str, pack_digest: str) -> Reference | None:
    path = _path(platform, model, pack_digest)
    try:
        return Reference.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise OperatorFault(f"{path} is unreadable: run `prism eval hf:{model}` again") from None


def _path(platform: Platform, model: str, pack_digest: str) -> Path:
    name = hashlib.sha256(model.encode(errors="replace")).hexdigest()[:16]
    return platform.home / "references" / pack_digest / f"{name}.json"
