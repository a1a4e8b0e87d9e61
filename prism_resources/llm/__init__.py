"""Review by a language model, through OpenRouter or any service with the same interface."""

from prism_resources.llm.reviewer import LlmReviewer

__all__ = ["LlmReviewer"]
