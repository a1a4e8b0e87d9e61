"""Runs the definitions: the instance, the run launcher, the storage and the Celery workers.

Start with `instance.py`. Only this package may import Dagster's private modules. Each module that
does so says what fails without it, and `docs/performance.md` has the measurements.
"""
