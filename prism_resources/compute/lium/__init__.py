"""The `lium` backend, which rents pods with a payer's key and reaches them over SSH.

Read `backend.py` first, and then `renting.py`, which makes sure that a pod is rented only once.
"""

from prism_resources.compute.lium.backend import LiumCompute

__all__ = ["LiumCompute"]
