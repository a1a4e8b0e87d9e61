"""Pods reached over SSH: the operator's own box, and the machines that Lium rents."""

from prism_resources.compute.ssh.keys import new_private_key, public_key
from prism_resources.compute.ssh.link import Address
from prism_resources.compute.ssh.pods import SshCompute, SshPods

__all__ = ["Address", "SshCompute", "SshPods", "new_private_key", "public_key"]
