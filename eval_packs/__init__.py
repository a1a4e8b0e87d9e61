"""What is asked and what is right: sources, packs, exams, keys and grading."""

from eval_packs.build.builder import build_pack
from eval_packs.exam.battery import Battery
from eval_packs.exam.drawing import draw_exam
from eval_packs.exam.key import Key
from eval_packs.grading.grades import GRADER_VERSION, Grades, grade
from eval_packs.grading.marking import GradedItem
from eval_packs.grading.metrics import Heldout, Metric
from eval_packs.pack.files import Manifest, Pack, Tier
from eval_packs.pack.tasks import G2_TASKS, PROTOCOL

__all__ = [
    "G2_TASKS",
    "GRADER_VERSION",
    "PROTOCOL",
    "Battery",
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
