import json
import math

import pytest

from eval_packs import Pack
from eval_packs.exam import selection
from eval_packs.groups.generated.families import generate
from eval_packs.pack.tasks import task
from prism_services.foundations.packs import current_pack
from prism_services.operations.examine import examine
from tests.harness.conftest import byte_level

pytestmark = pytest.mark.slow
ROWS = 8
GPT2 = "openai-community/gpt2"


def test_distilgpt2_matches_lm_evaluation_harness_through_the_jail(prism, shared, tmp_path):
    source = shared / "data/benchmarks"
    build = ["--tier", "public", "--groups", "g2", "--from", source, "--rows", ROWS]
    prism("pack", "build", *build, "--out", "pack")
    result = prism(
        "eval", "hf:distilbert/distilgpt2", "--pack", "pack", "--items", "items", "--json"
    )

    items = {(i["task"], i["row"]): i for i in map(json.loads, (tmp_path / "items").open())}
    reference = map(json.loads, (shared / "vectors/g2-distilgpt2.jsonl").open())
    expected = {(each["task"], each["row"]): each for each in reference if each["row"] < ROWS}
    assert items.keys() == expected.keys()
    for name, each in expected.items():
        assert items[name]["logprobs"] == pytest.approx(each["logprobs"], abs=5e-3), name
        assert items[name]["correct"] == (
            each["acc"] if each["acc_norm"] is None else each["acc_norm"]
        )
    assert result["score"] == round(1e6 * sum(i["correct"] for i in items.values()) / len(items))
    assert result["positions"]["body"] > 0
    assert list((tmp_path / "home/references").glob("*/*"))


@pytest.mark.long
def test_g1_of_gpt2_is_what_transformers_computes_directly(prism, shared, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    # The audit asks for hundreds of prefixes, so its cost is by a document's length.
    for source in (shared / "data/domains").iterdir():
        rows = map(json.loads, source.read_text().splitlines()[:2])
        cut = [{k: v[:260] if isinstance(v, str) else v for k, v in row.items()} for row in rows]
        (tmp_path / source.name).write_text("\n".join(map(json.dumps, cut)))
    build = ["--tier", "public", "--groups", "g1", "--from", tmp_path, "--rows", 2]
    prism("pack", "build", *build, "--out", "pack")
    result = prism("eval", f"hf:{GPT2}", "--pack", "pack", "--json")

    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(GPT2),
        AutoTokenizer.from_pretrained(GPT2),
    )

    @torch.no_grad()
    def bits_per_byte(text):
        ids = tokenizer(text, return_tensors="pt").input_ids
        nats = model(ids, labels=ids).loss.item() * (ids.shape[1] - 1)
        return nats / math.log(2) / len(text.encode())

    for domain in ("code", "prose", "math", "fresh_crawl"):
        texts = [json.loads(line)["text"] for line in (tmp_path / f"pack/g1/{domain}.jsonl").open()]
        direct = sum(map(bits_per_byte, texts)) / len(texts)
        assert result["metrics"][f"org.g1.bits_per_byte_{domain}"] == pytest.approx(
            direct, abs=1e-3
        )
    assert (
        0
        < result["metrics"]["org.g1.bits_per_byte_key_token"]
        < result["metrics"]["org.g1.bits_per_byte_prose"]
    )


@pytest.mark.long
def test_gpt2_copies_and_induces_and_with_random_weights_does_not(platform, tmp_path, monkeypatch):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    keys = ("org.g3.copying_acc", "org.g3.induction_acc")
    questions = [each for each in generate("g3", b"seed", 18) if each.metric in keys]
    monkeypatch.setattr(selection, "generate", lambda *_: questions)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(GPT2)).save_pretrained(
        tmp_path / "random"
    )
    AutoTokenizer.from_pretrained(GPT2).save_pretrained(tmp_path / "random")
    trained, untrained = (
        examine(
            platform, platform.compute, f"hf:{name}", current_pack(platform), groups=["g3"]
        ).grades.metrics
        for name in (GPT2, tmp_path / "random")
    )
    for key in keys:
        assert trained[key].value >= untrained[key].value + 0.3


@pytest.fixture
def tiny_llama(tmp_path, prism):
    """A folder as transformers saves one, with a tokenizer that puts BOS before a text."""
    import tokenizers
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    backend = tokenizers.Tokenizer.from_buffer(byte_level().data)
    backend.add_special_tokens(["<bos>"])
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        "<bos> $A", special_tokens=[("<bos>", 256)]
    )
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<bos>")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    torch.manual_seed(0)
    model = LlamaForCausalLM(
        LlamaConfig(vocab_size=257, num_hidden_layers=1, initializer_range=0.5, **sizes)
    )
    for each in (tokenizer, model):
        each.save_pretrained(tmp_path / "model")
    prism("pack", "build", "--tier", "public_dev", "--groups", "g2", "--rows", 1, "--out", "pack")
    return model, tokenizer


@pytest.mark.long
def test_a_model_that_expects_bos_is_given_it(prism, tiny_llama, tmp_path):
    import torch

    prism("eval", "hf:model", "--pack", "pack", "--items", "items", "--json")
    [found] = (i for i in map(json.loads, (tmp_path / "items").open()) if i["task"] == "piqa")
    context, answer = Pack.open(tmp_path / "pack").items(task("g2", "piqa"))[0].pairs[0]
    model, tokenizer = tiny_llama

    def logprob(**options):
        ids = torch.tensor(tokenizer(context + answer, **options).input_ids)
        scores = model(ids[None, :-1]).logits[0].log_softmax(-1).gather(1, ids[1:, None])
        return scores[-len(answer.encode()) :].sum().item()

    assert found["logprobs"][0] == pytest.approx(logprob(), abs=5e-3)
    assert abs(logprob() - logprob(add_special_tokens=False)) > 0.05


def test_weights_that_match_nothing_are_refused_by_name(prism, tiny_llama, tmp_path):
    import safetensors.torch

    renamed = {f"other.{name}": tensor for name, tensor in tiny_llama[0].state_dict().items()}
    safetensors.torch.save_file(renamed, tmp_path / "model/model.safetensors")
    told = prism("eval", "hf:model", "--pack", "pack", fails=True)
    assert "which would be random: lm_head.weight" in told and "other.lm_head.weight" in told
