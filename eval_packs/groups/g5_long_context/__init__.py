"""G5: what a model can still use of a long context."""

from eval_packs.groups.g5_long_context.measures import accuracy_by_length, line_is_right, lstar
from eval_packs.groups.g5_long_context.natural import document_questions, rag_questions
from eval_packs.groups.g5_long_context.synthetic import synthetic_questions

__all__ = [
    "accuracy_by_length",
    "document_questions",
    "line_is_right",
    "lstar",
    "rag_questions",
    "synthetic_questions",
]
