"""G5: what a model can still use of a long context."""

from eval_packs.long_context.lengths import accuracy_by_length, lstar
from eval_packs.long_context.lines import line_is_right
from eval_packs.long_context.natural import document_questions, rag_questions
from eval_packs.long_context.synthetic import synthetic_questions

__all__ = [
    "accuracy_by_length",
    "document_questions",
    "line_is_right",
    "lstar",
    "rag_questions",
    "synthetic_questions",
]
