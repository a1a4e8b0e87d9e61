"""Loads a model published by PRISM, with the code that rebuilt it for its exam.

This unpacks tree.zip and runs the miner's code in it, with no jail. The tree's packages and
`harness` are imported under their own names, so load one such model in a process.
"""

import atexit
import importlib
import os
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import torch
from huggingface_hub import snapshot_download
from transformers import GenerationMixin, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput

HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only", "force_download")


class PrismConfig(PreTrainedConfig):  # type: ignore[misc]
    model_type = "prism"


def runner(name: str) -> ModuleType:
    """By name, because transformers would look for a plain import among installed packages."""
    return importlib.import_module(f"harness.runner.{name}")


def rebuild(folder: Path, config: PrismConfig) -> Any:
    root = Path(tempfile.mkdtemp(prefix="prism-model-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    with zipfile.ZipFile(folder / "tree.zip") as archive:
        archive.extractall(root)
    sys.path.insert(0, str(root))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(root), os.getenv("PYTHONPATH")]))

    paths = {name: str(root / name) for name in ("tree", "default_tokenizer.json")}
    ctx = config.prism["ctx"]
    places = {"applied_dir": paths["tree"], "entry_abs": str(root / ctx["automodel"]["entry_abs"])}
    job = {"ctx": {**ctx, "automodel": {**ctx["automodel"], **places}}}
    with mock.patch.object(sys, "argv", sys.argv):  # the entry gets none of the caller's arguments
        entry, ctx = runner("entry").open_entry(SimpleNamespace(paths=paths), job)
    data = (folder / "tokenizer.json").read_bytes()
    ctx["tokenizer"] = runner("tokenizer").MinerTokenizer(data, config.eos_token_id)
    ctx["vocab_size"] = config.vocab_size
    model = runner("entry").build_model(entry, ctx)
    runner("weights").load_weights(model, folder, config.prism)
    return model.to(ctx["device"])


class PrismForCausalLM(PreTrainedModel, GenerationMixin):  # type: ignore[misc]
    """It keeps no cache. Like the exam, it runs on a GPU if there is one."""

    config_class = PrismConfig

    def __init__(self, config: PrismConfig, model: torch.nn.Module) -> None:
        super().__init__(config)
        self.model = model
        self.generation_config.use_cache = False

    @classmethod
    def from_pretrained(
        cls, name: str, *, config: Any = None, dtype: object = None, **options: Any
    ) -> Any:
        hub = {key: options[key] for key in HUB_OPTIONS if key in options}
        folder = Path(name if Path(name).is_dir() else snapshot_download(name, **hub))
        config = config or PrismConfig.from_pretrained(folder)
        loaded = cls(config, rebuild(folder, config)).eval()
        return loaded.to(dtype) if isinstance(dtype, torch.dtype) else loaded

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None, **_: object
    ) -> Any:
        if attention_mask is not None and (attention_mask.long().diff() > 0).any():
            raise ValueError("this model takes no mask, so pad on the right")
        with torch.compiler.set_stance("force_eager"):  # as in its exam
            return CausalLMOutput(logits=runner("forward").logits_of(self.model, input_ids))

    def prepare_inputs_for_generation(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None, **_: object
    ) -> dict[str, torch.Tensor | None]:
        return {"input_ids": input_ids, "attention_mask": attention_mask}
