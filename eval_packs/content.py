"""What a row says, whatever its number: for telling rows apart and finding them in a corpus."""

import hashlib

from eval_packs.items import ChoiceItem, DocumentItem, Item, QaItem, RagItem, TextItem, WordItem


def fingerprint(item: Item) -> bytes:
    """Equal for rows that differ only in case, spacing, label or the order of their choices."""
    match item:
        case ChoiceItem():
            parts = [context + continuation for context, continuation in item.pairs]
        case WordItem():
            parts = [item.prompt]
        case TextItem():
            parts = [item.text]
        case QaItem():  # RULER hides a paragraph among the others, so each may occur only once
            parts = [item.context]
        case DocumentItem():
            parts = [item.question, item.context]
        case RagItem():
            parts = [item.question]
    plain = sorted(" ".join(part.casefold().split()) for part in parts)
    return hashlib.sha256("\n".join(plain).encode()).digest()


def revealing_text(item: Item) -> str:
    """The text that a model would profit from having been trained on."""
    match item:
        case ChoiceItem():
            return "".join(item.pairs[item.gold])
        case WordItem():
            return "".join(item.reference)
        case TextItem():
            return item.text
        case QaItem():
            return f"{item.context} {item.question} {item.answers[0]}"
        case DocumentItem():
            return f"{item.context} {item.question} {item.choices[item.gold]}"
        case RagItem():
            passages = (passage.text for passage in item.passages)
            return " ".join([*passages, item.question, item.answers[0]])
