"""The projects that a submission may install at any size, with whatever they require.

The list has what the specification names, what the AutoModel pin asks for, and the kernels,
optimisers and build tools of current training code. PRISM_EXTRA_PACKAGES adds to it.
"""

LISTED_PACKAGES = tuple(
    """
    accelerate adam-atan2 adam-mini bitsandbytes causal-conv1d cmake cut-cross-entropy cython
    datasets deepspeed einops emerging-optimizers fla-core flash-attn flash-attn-4
    flash-linear-attention flashoptim flit-core hatchling heavyball huggingface-hub hydra-core
    kernels liger-kernel lightning lion-pytorch mamba-ssm megablocks megatron-core megatron-fsdp
    mistral-common mlflow nemo-automodel ninja numba numpy nvidia-cudnn-frontend nvidia-cutlass-dsl
    omegaconf opt-einsum packaging peft pip poetry-core psutil pybind11 pytorch-optimizer pyyaml
    quack-kernels regex rotary-embedding-torch safetensors schedulefree scikit-build-core scipy
    sentencepiece setuptools setuptools-scm tiktoken tokenizers torch torchao torchdata torchtitan
    tqdm transformer-engine transformer-engine-cu12 transformer-engine-cu13
    transformer-engine-torch transformers triton wandb wheel x-transformers xformers
    """.split()  # noqa: SIM905
)
