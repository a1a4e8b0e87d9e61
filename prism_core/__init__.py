"""The rules of the competition, as typed records and pure functions."""
