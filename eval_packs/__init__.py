"""Builds packs of questions, draws exams from them, and grades a model's responses.

A *pack* is a folder of benchmark rows (`pack/`, written by `build/`). A seed draws from it an
*exam*, which goes to the pod, and a *key*, which holds the answers and stays on the master
(`exam/`, `groups/`). `grading/` compares the responses with the key. Read `exam/drawing.py` first.
"""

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
