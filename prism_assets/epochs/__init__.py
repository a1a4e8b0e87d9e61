"""An epoch, from its participants to its delivered leaves."""
