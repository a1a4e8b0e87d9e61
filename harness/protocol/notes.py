"""What the examiner notes for a person at a terminal: timings, sizes, and a model's own errors.

These are no evidence, and the pipeline never fetches them. The miner's kit and rehearsals do.
"""

from pydantic import Field

from harness.protocol.message import Message, PodDocument, Rows, Text


class TrainingNotes(PodDocument):
    warnings: Rows[Text]
    """What the preflight found that does not stop a run."""
    step_s: float
    """The mean over the later half of the steps, which leaves compiling out."""
    freeze_s: float
    """The time that handing the weights over took."""
    free_disk_bytes: int
    """As the phase began."""
    corpus_bytes: int
    """Its file, and its text unpacked beside that during training."""
    checkpoint_bytes: int
    peak_memory_bytes: int


class Work(Message):
    seconds: float = 0
    positions: int = 0


class ExamNotes(PodDocument):
    first_error: Text | None
    """The traceback of the first request that went unanswered because the model raised."""
    load_s: float
    sections: dict[int, Work] = Field(max_length=64)
    probe_s: float
    """For the causality check's probes together, without loading the model again."""
    peak_memory_bytes: int
