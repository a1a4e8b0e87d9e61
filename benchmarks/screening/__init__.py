"""Screening against real code that we did not write. Nothing screened is imported or run."""

from benchmarks.screening.lookup import measure

__all__ = ["measure"]
