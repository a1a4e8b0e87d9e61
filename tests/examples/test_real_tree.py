"""The examples on AutoModel's own code. Its wheel holds the package as the pinned commit has it."""

import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace

import pytest

from prism_core.lifecycle import Status
from prism_core.outcome import Score
from prism_core.recipe import DEV, LIVE
from prism_examples import example_bundle, example_files
from prism_resources.pin import Pin, tree_hash
from tests import pipeline
from tests.conftest import skip_outside_ci
from tests.prism_resources.test_pin import run_git

pytestmark = pytest.mark.slow
REAL_FILE = "nemo_automodel/components/models/gpt2.py"


@pytest.fixture(scope="module")
def tree(pytestconfig, tmp_path_factory):
    cache = pytestconfig.cache.mkdir("nemo-automodel-0.5.0")
    if not any(cache.glob("*.whl")):
        download = ["download", "--no-deps", "--only-binary=:all:", "--dest", cache]
        command = [sys.executable, "-m", "pip", *download, "nemo-automodel==0.5.0"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            skip_outside_ci(f"the nemo-automodel wheel cannot be had: {done.stderr[-200:]}")
    root = tmp_path_factory.mktemp("automodel")
    with zipfile.ZipFile(next(cache.glob("*.whl"))) as wheel:
        wheel.extractall(root, [n for n in wheel.namelist() if n.startswith("nemo_automodel/")])
    return root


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


def test_the_dense_example_trains_on_it_in_the_jail(tree, platform):
    platform.pin = pin_of(tree, DEV)
    dense = example_bundle("dense", DEV.automodel_pin_id)
    row = pipeline.run(platform, dense)
    assert (row.status, type(row.outcome)) == (Status.TERMINATED, Score), row
    assert row.labels.jailed
    assert pipeline.metrics(platform, row.id)["tokens_seen"] == 8 * 16 * 32
