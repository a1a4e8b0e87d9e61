import json

import pytest

from prism_core.errors import Refusal
from prism_core.screening.source import Delta
from prism_services.intake.tokenizer_check import check_tokenizer
from tests.support import pipeline
from tests.support.toys import toy


def spec(platform, edit=lambda spec: None):
    found = json.loads(platform.default_tokenizer(platform.corpus).read_text())
    edit(found)
    return json.dumps(found)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"tokenizer.py": "pass"}, "holds tokenizer/tokenizer.py"),
        ({f"{n}.json": "{}" for n in range(13)}, "over 12 files"),
        ({"tokenizer_config.json": "{}"}, "no vocabulary"),
        ({"vocab.txt": "a", "tokenizer_config.json": "{'a': 1}"}, "tokenizer_config.json is not"),
        ({"tokenizer.json": "{}"}, "not a tokenizer.json .* at line 1"),
        ({"tokenizer.json": lambda spec: spec["model"].update(dropout=0.1)}, "dropout"),
        (
            {"tokenizer.json": lambda spec: spec.update(normalizer={"type": "Lowercase"})},
            "unchanged, not 'the ferry",
        ),
    ],
)
def test_what_the_files_alone_show_is_refused_at_intake(platform, files, cause):
    texts = {name: spec(platform, it) if callable(it) else it for name, it in files.items()}
    bundle = toy(files={f"tokenizer/{name}": f"{text}\n" for name, text in texts.items()})
    with pytest.raises(Refusal, match=cause):
        pipeline.submit(platform, bundle)


def test_a_folder_over_its_size_is_refused():
    with pytest.raises(Refusal, match="8 MiB"):
        check_tokenizer(Delta(files={"tokenizer/vocab.txt": bytes((8 << 20) + 1)}))


@pytest.mark.slow
def test_a_tokenizer_with_the_librarys_defaults_as_transformers_saves_it_works(platform, tmp_path):
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    backend = tokenizers.Tokenizer.from_str(spec(platform))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()  # which adds a leading space
    saved = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template="{{ messages }}")
    saved.save_pretrained(tmp_path / "saved")
    files = {f"tokenizer/{path.name}": path.read_text() for path in (tmp_path / "saved").iterdir()}
    assert "tokenizer/chat_template.jinja" in files
    row = pipeline.run(platform, toy(files=files))
    assert (row.status, row.error_detail) == ("terminated", None)
    metrics = pipeline.metrics(platform, row.id)
    assert metrics["tokenizer"]["source"] == "tree" and metrics["bits_per_byte"] < 4
