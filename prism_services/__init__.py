"""Each use case once, for the assets, the API and the command line alike.

A submission passes through `intake`, `screening`, `runs`, `grading`, `scoring`, `audit` and
`emission`. Start with `runs/schedule.py`, which says what is next for a submission.
"""
