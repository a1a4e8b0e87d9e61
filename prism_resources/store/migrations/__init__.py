"""Alembic migrations. A store applies them itself when it is opened."""
