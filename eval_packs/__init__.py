"""What is asked and what is right: sources, packs, exams, keys and grading."""

from eval_packs.build import build_pack
from eval_packs.exam import draw_exam
from eval_packs.grading import GRADER_VERSION, GradedItem, Grades, Heldout, Metric, grade
from eval_packs.key import Key
from eval_packs.pack import Manifest, Pack, Tier
from eval_packs.tasks import G2_TASKS, PROTOCOL

__all__ = [
    "G2_TASKS",
    "GRADER_VERSION",
    "PROTOCOL",
    "GradedItem",
    "Grades",
    "Heldout",
    "Key",
    "Manifest",
    "Metric",
    "Pack",
    "Tier",
    "build_pack",
    "draw_exam",
    "grade",
]
