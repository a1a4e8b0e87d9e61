"""The rules of the competition, as typed records and pure functions.

A submission passes through `intake/`, `screening/`, `scoring/` and `emission/`, in that order. Read
`recipe.py` first for the terms of training, then `lifecycle.py` for a submission's states.
"""
