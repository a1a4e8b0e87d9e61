"""The pinned source tree: verify it, try a patch on it, and build the patched tree."""

from prism_resources.pin.checkout import Applied, Pin
from prism_resources.pin.staging import stage_dev_pin, stage_pin
from prism_resources.pin.tree import tree_hash

__all__ = ["Applied", "Pin", "stage_dev_pin", "stage_pin", "tree_hash"]
