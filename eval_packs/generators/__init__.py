"""G3 and G4: questions made from the round's seed, so that there are no rows to memorise."""

from eval_packs.generators.families import generate

__all__ = ["generate"]
