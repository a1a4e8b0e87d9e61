"""What is asked and what is right: sources, packs, exams, keys and grading."""

from eval_packs.battery import Battery
from eval_packs.build import build_pack
from eval_packs.exam import draw_exam
from eval_packs.grading import GRADER_VERSION, Grades, grade
from eval_packs.key import Key
from eval_packs.losses import Heldout
from eval_packs.marking import GradedItem
from eval_packs.metrics import Metric
from eval_packs.pack import Manifest, Pack, Tier
from eval_packs.tasks import G2_TASKS, PROTOCOL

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
