"""The baseline: a dense transformer with GQA, RoPE, RMSNorm, SwiGLU and tied embeddings.

The harness needs only these two names. Replace either to try an idea of your own.
"""

from nemo_automodel.components.models.reference.training import train
from nemo_automodel.components.models.reference.transformer import build_dense as build_model

__all__ = ["build_model", "train"]
