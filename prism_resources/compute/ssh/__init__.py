"""Runs pods over SSH, on the operator's own machine or one from Lium. Read `pods.py` first."""

from prism_resources.compute.ssh.link import Address, SshHost, new_private_key, public_key
from prism_resources.compute.ssh.pods import SshCompute, SshPods

__all__ = ["Address", "SshCompute", "SshHost", "SshPods", "new_private_key", "public_key"]
