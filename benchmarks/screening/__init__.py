"""Screening against real code that we did not write. Nothing screened is imported or run.

The honest work is the 605 model files of transformers 5.27.1 and nemo-automodel 0.5.0, halved by
family name. The thresholds are set on 269 files, and the other 336 are reported. Those are not
wholly unseen, as their misses prompted the rule for small entries. Each file is cloned once, with
one, three or all six disguises. Two files count as related if their families share a name, or if
one cites the other. The static rules' cheats were written and labelled by the language model that
wrote the rules, and no rule was changed to catch a cheat of the reported half.
"""

from benchmarks.screening.lookup import measure

__all__ = ["measure"]
