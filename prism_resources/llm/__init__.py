"""Reviews submissions with a language model, through OpenRouter or a compatible service.

Read `reviewer.py` first. `material.py` prepares what the model reads, and `agent.py` runs its
tools.
"""

from prism_resources.llm.reviewer import LlmReviewer

__all__ = ["LlmReviewer"]
