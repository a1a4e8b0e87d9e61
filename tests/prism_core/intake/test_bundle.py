import pytest

from prism_core.intake import Bundle, read_zip
from prism_core.intake.bundle import assemble
from tests.prism_core.intake.samples import PATCH, VECTORS, refused, zipped


def with_manifest(text):
    return Bundle("pin", PATCH, text)


@pytest.mark.parametrize("case", VECTORS["submission_id"], ids=lambda case: case["name"])
def test_submission_id_vectors(case):
    members = {"automodel.base": case["automodel_base"], "automodel.patch": case["automodel_patch"]}
    assert read_zip(zipped(members)).submission_id == case["expected"]


@pytest.mark.parametrize("text", [None, "", '# entry = "x.py"', 'entry = ""', 'reentry = "x.py"'])
def test_defaults(text):
    bundle = with_manifest(text)
    assert (bundle.entry, bundle.model_config) == ("nemo_automodel/recipes/llm/train_ft.py", None)


@pytest.mark.parametrize(
    "text",
    [
        'entry = "my/run.py"',
        "entry='my/run.py' # it's mine",
        "entry = my/run.py  # unquoted",
        '[train]\r\nnot toml at all\r\n\t"entry" = """my/run.py"""\r\n',
        "entry = \u201cmy/run.py\u201d",
        r'entry = ".\\my\\run.py"',
        'train_script = "my/run.py"',
        'train_entry = "my/run.py"',
        'train_script = "other.py"\nentry = "my/run.py"',
        'entry = "my/run.py"\nentry = "./my/run.py"',
    ],
)
def test_entry_is_scanned_leniently(text):
    assert with_manifest(text).entry == "my/run.py"


@pytest.mark.parametrize("key", ["model_config", "config"])
def test_model_config(key):
    assert with_manifest(f'{key} = "a #1=b.yaml"').model_config == "a #1=b.yaml"


@pytest.mark.parametrize("key", ["entry", "model_config"])
@pytest.mark.parametrize("path", ["../x.py", "/x.py", "C:\\x.py", "a/../../x.py", ".hidden/x.py"])
def test_unsafe_paths_are_refused(key, path):
    with refused("patch", "prism.toml, line 2: the path"):
        getattr(with_manifest(f"\n{key} = '{path}'"), key)


def test_two_different_entries_are_not_guessed_between():
    with refused("patch", "lines 1 and 3"):
        _ = with_manifest('entry = "a.py"\n[old]\nentry = "b.py"').entry


@pytest.mark.parametrize(
    ("key", "meant"), [("entyr", "entry"), ("Entry", "entry"), ("model-config", "model_config")]
)
def test_a_key_that_is_nearly_ours_is_refused_unless_ours_is_there(key, meant):
    with refused("patch", f"Did you mean `{meant}`"):
        assemble("pin", PATCH, f'{key} = "a.py"')
    assert assemble("pin", PATCH, f'{key} = "a.py"\n{meant} = "b.py"\nname = "c"').prism_toml
