"""Manages the pin, which is the fixed source tree that every submission patches.

Read `checkout.py` first: it verifies the pin and applies patches. `staging.py` puts a pin on disk.
"""

from prism_resources.pin.checkout import AppliedPatch, Pin
from prism_resources.pin.staging import stage_dev_pin, stage_pin
from prism_resources.pin.tree import tree_hash

__all__ = ["AppliedPatch", "Pin", "stage_dev_pin", "stage_pin", "tree_hash"]
