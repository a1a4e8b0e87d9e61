"""The truth about submissions, slots, runs, scores and epochs, on SQLite or PostgreSQL."""

from prism_resources.store.database import Store, Transaction

__all__ = ["Store", "Transaction"]
