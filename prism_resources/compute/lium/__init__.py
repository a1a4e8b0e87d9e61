"""The `lium` backend: pods rented on a payer's key, and reached over SSH."""

from prism_resources.compute.lium.backend import LiumCompute

__all__ = ["LiumCompute"]
