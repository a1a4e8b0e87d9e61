"""PRISM's Dagster platform: the assets, checks, jobs and sensors, and the instance that runs them.

Start with `definitions.py`, and then `defs/submissions.py`. An asset calls one service and shows
its result. A sensor reads the store and requests runs.
"""
