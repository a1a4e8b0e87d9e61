"""The `lium` backend, which rents pods with a payer's key and reaches them over SSH.

Read `backend.py` first, and then `renting.py`, which makes sure that a pod is rented only once.

Lium publishes no host keys, so each pod's key is pinned at first contact. A pod that comes back at
another address, or with another key, stays out of reach until PRISM_POD_SILENCE_S ends its run. A
template is identified by its image's digest and never by its name. The payer can edit a template,
which shows only if Lium lists its digest. Lium's volume at `/root` is not used, and is rented
without encryption.
"""

from prism_resources.compute.lium.backend import LiumCompute

__all__ = ["LiumCompute"]
