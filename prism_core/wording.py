"""Turns status messages into the sentences that the API, the pages and the CLI show."""


def as_sentence(text: str) -> str:
    """Returns the text on one line, with a capital letter and a full stop."""
    text = " ".join(text.split())
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?", "!")) else ".")


def describe_wait(waiting_for: str) -> str:
    """Returns a submission's `waiting_for` as a sentence.

    PRISM stores a sentence there. The first release stored a phrase in lower case, such as "a free
    pod", which reads properly after "Waiting for".
    """
    is_phrase = waiting_for[:1].islower()
    return as_sentence(f"waiting for {waiting_for}" if is_phrase else waiting_for)
