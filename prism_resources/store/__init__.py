"""The database of record for submissions, runs, scores and epochs, on SQLite or PostgreSQL.

Read `database.py` first, for transactions and the write lock, and then `schema.py`, for the tables.
The other modules hold the queries of one subject each.
"""

from prism_resources.store.database import Store, Transaction

__all__ = ["Store", "Transaction"]
