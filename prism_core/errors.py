"""Errors whose message is written for the person who has to act on it."""


class PrismError(Exception):
    """Something a user can put right. The CLI prints the message alone."""


class OperatorFault(PrismError):
    """Our side is missing or broken. It never becomes a score and never costs a slot."""

    def __init__(self, message: str, *, code: str = "unavailable") -> None:
        super().__init__(message)
        self.code = code


class Refusal(PrismError):
    """A request that the intake turns down, with its documented HTTP status and code."""

    def __init__(self, code: str, message: str, *, status: int = 400) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.more: dict[str, object] = {}
        """Further fields of the error's body."""
