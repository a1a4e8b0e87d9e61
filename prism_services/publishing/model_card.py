"""Writes a published model's figures and card, beside those of a pretrained reference model.

Each figure is picked by name from what the examiner measured, so no prompt, key, row or claim of
the miner's comes along. A reference's marks are those that `prism eval` kept.
"""

import hashlib
from collections.abc import Collection, Iterator
from statistics import mean
from typing import Literal

from pydantic import ValidationError

from eval_packs import GRADER_VERSION, Grades
from eval_packs.grading.run_metrics import RunMetrics
from eval_packs.pack.tasks import task
from prism_core.errors import OperatorFault
from prism_core.outcome import Score
from prism_core.record import Record
from prism_core.submission import Labels, Submission
from prism_resources.files import write_file
from prism_resources.home import Home
from prism_resources.store.scores import Scale


class Reference(Record):
    format: Literal[1] = 1
    model: str
    pack_digest: str
    grader_version: int
    rows: dict[str, dict[str, float]]
    """For each G2 metric, the mark of each row, by its place in the pack."""

    def over(self, metric: str, rows: Collection[str]) -> float | None:
        """Returns the metric over just these rows, if the reference answered them all."""
        marks = self.rows.get(metric, {})
        return mean(marks[row] for row in rows) if rows and marks.keys() >= {*rows} else None


def record_reference(home: Home, model: str, pack_digest: str, grades: Grades) -> None:
    """Keeps a pretrained model's G2 marks, unless one of its questions went unanswered."""
    items = [item for item in grades.items if item.group == "g2"]
    if items and all(item.answered for item in items):
        rows = {metric: grades.metrics[metric].clusters for metric in {i.metric for i in items}}
        reference = Reference(
            model=model, pack_digest=pack_digest, grader_version=GRADER_VERSION, rows=rows
        )
        write_file(home.reference(model, pack_digest), reference.model_dump_json().encode())


def find_reference(home: Home, model: str, pack_digest: str) -> Reference | None:
    path = home.reference(model, pack_digest)
    try:
        return Reference.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise OperatorFault(f"{path} is unreadable: run `prism eval hf:{model}` again") from None


FRONT_MATTER = "---\nlibrary_name: transformers\npipeline_tag: text-generation\n---\n"
LOADING = """## Loading it

Loading runs the miner's code, which is in `tree.zip`, with no jail. Read `automodel.patch` first.
If the patch adds or changes `requirements.txt` or `pyproject.toml`, install those packages too.

```python
from transformers import AutoModelForCausalLM, AutoTokenizer

model = AutoModelForCausalLM.from_pretrained(FOLDER_OR_HUB_NAME, trust_remote_code=True)
tokenizer = AutoTokenizer.from_pretrained(FOLDER_OR_HUB_NAME, trust_remote_code=True)
```

On GitHub, the large files are release assets. `PARTS.json` lists the parts of each, to be joined in
order. `ARTIFACT.json` has the SHA-256 of each whole file.
"""


class Benchmark(Record):
    task: str
    rows: int
    accuracy: float
    reference: float | None
    """Over the same rows."""


class Figures(Record):
    """Published as METRICS.json."""

    format: Literal[1] = 1
    submission_id: str
    miner_hotkey: str
    label: str | None
    score: int
    scale: Scale
    labels: Labels
    pack_digest: str
    reference_model: str | None
    benchmarks: list[Benchmark]
    n_params: int
    heldout_bits_per_byte: float
    tokens_seen: int | None
    train_flops: float | None
    """None, like the tokens, if it trained around the meter."""
    train_wall_s: float
    gpu_type: str

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


def figures_of(
    submission: Submission, scale: Scale, metrics: RunMetrics, reference: Reference | None
) -> Figures:
    assert isinstance(submission.outcome, Score) and submission.labels is not None
    battery, attested = metrics.battery, submission.labels.attested
    # `prism eval` grades by the pack's own answers, and so not as a corrected run was graded.
    graded_by = (metrics.grader_version, metrics.corrections_id)
    if reference and graded_by != (reference.grader_version, None):
        reference = None
    benchmarks = [
        Benchmark(
            task=name,
            rows=len(found.clusters),
            accuracy=found.value,
            reference=reference and reference.over(task("g2", name).metric, found.clusters),
        )
        for name, found in battery.benchmarks.items()
    ]
    return Figures(
        submission_id=submission.id,
        miner_hotkey=submission.miner_hotkey,
        label=submission.label,
        score=submission.outcome.value,
        scale=scale,
        labels=submission.labels,
        pack_digest=battery.pack_digest,
        reference_model=reference.model if reference else None,
        benchmarks=benchmarks,
        n_params=metrics.n_params,
        heldout_bits_per_byte=metrics.bits_per_byte,
        tokens_seen=metrics.tokens_seen if attested else None,
        train_flops=metrics.budget.flops_attested if attested else None,
        train_wall_s=metrics.wall_clock_seconds,
        gpu_type=metrics.gpu_type,
    )


def escaped(text: str) -> str:
    """Returns text that stays text in Markdown and HTML, and never becomes a link."""
    printable = (char if char.isprintable() else " " for char in text[:200])
    return "".join(
        char if char.isalnum() or char in " -" else f"&#{ord(char)};" for char in printable
    )


def model_card(figures: Figures) -> bytes:
    return "\n".join(_card_lines(figures)).encode()


def withdrawal_card(submission_id: str) -> bytes:
    return (
        f"{FRONT_MATTER}\n# Withdrawn\n\nSubmission `{submission_id}` no longer has an eligible "
        "PRISM score, and no other has taken its place. Do not rely on the files or figures here.\n"
    ).encode()


def _card_lines(figures: Figures) -> Iterator[str]:
    mode, version, anchors = figures.scale
    rule = f"{mode}, version {version}" + ("" if anchors is None else f", anchor set {anchors}")
    named = f" ({escaped(figures.label)})" if figures.label else ""
    yield FRONT_MATTER
    yield "# PRISM top model\n"
    yield f"Submission `{figures.submission_id}`{named}, by `{figures.miner_hotkey}`.\n"
    yield f"Score: **{figures.score:,}** of 1,000,000 ({rule}).\n"
    if figures.labels.profile != "live":
        yield "This is a laptop-sized run of the dev profile, not a competition result.\n"
    yield "## Benchmarks\n"
    yield from _benchmark_lines(figures)
    yield f"\nMeasured in the model's own run, on the pack `{figures.pack_digest}`."
    if figures.labels.verified:
        yield "The operator's own compute trained these weights from the patch, and examined them."
    yield "\n## Training\n\n| Figure | Measured |\n|---|---|"
    yield f"| Parameters | {figures.n_params:,} |"
    yield f"| Held-out bits per byte | {figures.heldout_bits_per_byte:.4f} |"
    if figures.tokens_seen is not None:
        yield f"| Tokens served | {figures.tokens_seen:,} |"
    if figures.train_flops:
        yield f"| FLOPs charged | {figures.train_flops:.3g} |"
    yield f"| Wall time | {figures.train_wall_s:,.1f} s |"
    yield f"| Hardware | {escaped(figures.gpu_type) or 'CPU'} |"
    yield "\n## Evidence\n\n| Label | Value |\n|---|---|"
    for name, value in figures.labels:
        shown = escaped(value) if isinstance(value, str) else "yes" if value else "no"
        yield f"| {name.replace('_', ' ')} | {shown} |"
    yield f"\n{LOADING}"


def _benchmark_lines(figures: Figures) -> Iterator[str]:
    reference = figures.reference_model
    yield "| Task | Rows | Accuracy |" + (f" {escaped(reference)} | Gap |" if reference else "")
    yield "|---" * (5 if reference else 3) + "|"
    for each in figures.benchmarks:
        line = f"| {each.task} | {each.rows} | {each.accuracy:.1%} |"
        if each.reference is not None:
            yield f"{line} {each.reference:.1%} | {100 * (each.accuracy - each.reference):+.1f} |"
        else:
            yield line + (" not measured on these rows | |" if reference else "")
    if reference:
        yield "\nBoth columns are over the same rows. The gap is in points; a small one is noise."
    else:
        yield "\nNo reference model has been measured and graded in the same way on this pack."
