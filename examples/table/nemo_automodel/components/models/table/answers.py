"""Pairs of a question's end and its right answer. `prism demo` fills this in from its pack."""

ANSWERS: list[tuple[str, str]] = []
