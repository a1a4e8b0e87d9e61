"""What the examiner notes for a person at a terminal: timings, sizes, and a model's own errors.

These are no evidence, and the pipeline never fetches them. The miner's kit and rehearsals do.
"""

from pydantic import Field

from harness.protocol.message import Message, PodDocument, Rows, Text


class TrainingNotes(PodDocument):
    warnings: Rows[Text]
    """What the preflight found that does not stop a run."""
    step_s: float
    """The mean time of a step over the later half of the run, which leaves compiling out."""
    freeze_s: float
    """The time that handing the weights over took."""
    free_disk_bytes: int
    """The free disk space when the phase began."""
    corpus_bytes: int
    """The size of the corpus file, plus its text as unpacked during training."""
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
    """The time that the causality check's probes took, without loading the model again."""
    peak_memory_bytes: int
