"""The trusted process on a pod, which runs no miner code. Read `__main__.py` first.

It holds the corpus, the meter and the exam, and talks to each jail through `session.py`.
"""
