"""The examples on AutoModel's own code, and AutoModel's own models."""

import email
import shutil
import tomllib
import zipfile
from dataclasses import replace

import pytest
from packaging.requirements import Requirement

from harness.pod.install import FOR_THE_RUN
from prism_core.intake import Bundle, new_files_patch
from prism_core.lifecycle import Status
from prism_core.outcome import Score
from prism_core.recipe import DEV, LIVE
from prism_examples import example_bundle, example_files
from prism_resources.pin import Pin, tree_hash
from tests.conftest import ROOT
from tests.prism_resources.test_pin import run_git
from tests.support import pipeline

pytestmark = pytest.mark.slow
REAL_FILE = "nemo_automodel/components/models/gpt2.py"


@pytest.fixture
def tree(automodel_tree):
    return automodel_tree


def pin_of(tree, recipe=LIVE):
    return Pin(pin_id=recipe.automodel_pin_id, root=tree, content_sha256=tree_hash(tree))


@pytest.mark.parametrize("name", ["dense", "hybrid"])
def test_an_example_applies(tree, name):
    applied = pin_of(tree).check(example_bundle(name, LIVE.automodel_pin_id))
    assert applied.files == {path: text.encode() for path, text in example_files(name).items()}


def test_a_git_diff_of_a_real_file_applies(tree, tmp_path):
    clone = shutil.copytree(tree, tmp_path / "clone")
    run_git(clone, "init")
    run_git(clone, "add", REAL_FILE)
    edited = (tree / REAL_FILE).read_bytes().replace(b"import torch\n", b"import torch  # edited\n")
    (clone / REAL_FILE).write_bytes(edited)
    dense = example_bundle("dense", LIVE.automodel_pin_id)
    bundle = replace(dense, patch=dense.patch + run_git(clone, "diff"))
    assert pin_of(tree).check(bundle).files[REAL_FILE] == edited


def test_the_dense_example_trains_on_it_in_the_jail(tree, make_platform):
    platform = make_platform(train_flops_cap=5e9)
    platform.pin = pin_of(tree, DEV)
    dense = example_bundle("dense", DEV.automodel_pin_id)
    row = pipeline.run(platform, dense)
    assert (row.status, type(row.outcome)) == (Status.TERMINATED, Score), row
    assert row.labels.jailed
    assert pipeline.metrics(platform, row.id)["budget"]["spend_fraction"] > 0.99


@pytest.mark.long
def test_its_qwen2_loss_and_distributed_set_up_train_and_are_scored(tree, platform):
    platform.pin = pin_of(tree, DEV)
    # Compiling its norm takes a minute on a CPU. The test of `live` does that, for Llama.
    source = (ROOT / "tests/entries/automodel_qwen2.py").read_text()
    patch = new_files_patch({"entry.py": f"{source}torch.compiler.set_stance('force_eager')\n"})
    bundle = Bundle(pin_id=DEV.automodel_pin_id, patch=patch, prism_toml='entry = "entry.py"\n')
    row = pipeline.run(platform, bundle)
    assert (row.status, row.error_detail) == (Status.TERMINATED, None)
    metrics = pipeline.metrics(platform, row.id)
    first, *_, last = metrics["telemetry"]["loss_series"]
    assert last["loss"] < first["loss"] and metrics["battery"]["unanswered"] == 0


def test_the_kit_and_a_pod_have_what_the_pin_requires(automodel_wheel):
    with zipfile.ZipFile(automodel_wheel) as wheel:
        metadata = wheel.read("nemo_automodel-0.5.0.dist-info/METADATA").decode()
    listed = map(Requirement, email.message_from_string(metadata).get_all("Requires-Dist"))
    required = [each for each in listed if each.marker is None and each.name != "torch"]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(required) <= set(map(Requirement, project["optional-dependencies"]["train"]))
    image = (ROOT / "deploy/pod.Dockerfile").read_text()
    for each in required:
        library = FOR_THE_RUN[each.name]
        assert library.pin in each.specifier and all(x in library.extras for x in each.extras)
    assert all(name in image for name in (*FOR_THE_RUN, "transformer-engine"))
