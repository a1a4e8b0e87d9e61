"""Lets anyone check that a score follows from its evidence, and a payout from the scores.

Start with `verify.py` for one run, and with `epoch.py` for a payout. `public.py` is the API's side.
"""
