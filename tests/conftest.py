import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

from tests.support.postgres import database_url, postgres_server, postgres_url  # noqa: F401

os.environ["OMP_NUM_THREADS"] = "1"  # workers share the cores, and idle threads spin

hypothesis_settings.register_profile("prism", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("prism")

ROOT = Path(__file__).parent.parent
ALL_SLOW = re.compile(r"^pytestmark = \[?pytest\.mark\.slow", re.MULTILINE)
SHARED = Path(os.environ.get("PRISM_TEST_DATA", ROOT.parent / "shared")).resolve()


def pytest_ignore_collect(collection_path, config):
    """Merely importing the modules that are slow throughout takes a quarter of `make test-fast`."""
    if config.option.markexpr == "not slow" and collection_path.match("test_*.py"):
        return bool(ALL_SLOW.search(collection_path.read_text())) or None
    return None


def skip_outside_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI may not skip this test: {reason}")
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party rows and reference scores, which the repository cannot hold."""
    if not (SHARED / "data").is_dir():
        skip_outside_ci(f"needs third-party data in {SHARED}; set PRISM_TEST_DATA")
    return SHARED


@pytest.fixture(scope="session")
def automodel_wheel(pytestconfig):
    """AutoModel's wheel holds the package as the pinned commit has it."""
    worker = os.environ.get("PYTEST_XDIST_WORKER", "main")  # two must not download to one place
    cache = pytestconfig.cache.mkdir(f"nemo-automodel-0.5.0-{worker}")
    if not any(cache.glob("*.whl")):
        download = ["download", "--no-deps", "--only-binary=:all:", "--dest", cache]
        command = [sys.executable, "-m", "pip", *download, "nemo-automodel==0.5.0"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            skip_outside_ci(f"the nemo-automodel wheel cannot be had: {done.stderr[-200:]}")
    return next(cache.glob("*.whl"))


@pytest.fixture(scope="session")
def automodel_tree(automodel_wheel, tmp_path_factory):
    root = tmp_path_factory.mktemp("automodel")
    with zipfile.ZipFile(automodel_wheel) as wheel:
        wheel.extractall(root, [n for n in wheel.namelist() if n.startswith("nemo_automodel/")])
    return root


@pytest.fixture(scope="session", autouse=True)
def no_operator_settings():
    """Keep the settings of a real deployment, and so its services, out of every test."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("PRISM_", "BASE_", "DAGSTER_")):
                patch.delenv(name)
        yield


QUICK = {
    "max_train_steps": 8,
    "seq_len": 32,
    "test_val_rows": 8,
    "test_sealed_documents": 4,
    "jail_threads": 1,
    "eval_groups": "g2",
    "flops_probe_samples": 0,
    "test_skip_preflight": True,
    "source_screens": False,  # the toys are all copies of one another
}


@pytest.fixture(scope="session")
def dev_corpus(tmp_path_factory):
    from eval_packs.build.dev_corpus import write_dev_corpus

    path = tmp_path_factory.mktemp("corpus") / "dev.parquet"
    write_dev_corpus(path)
    return path


@pytest.fixture
def make_platform(tmp_path, dev_corpus):
    """Makes platforms on one fresh home, with runs of a few steps. Their pods end with the test."""
    from prism_resources.platform import Platform
    from prism_resources.settings import Settings

    made = []

    def make(**changes):
        defaults = {"home": tmp_path / "home", "dataset_path": dev_corpus, **QUICK}
        made.append(Platform(Settings(**{**defaults, "dev_epoch_seconds": 3600, **changes})))
        return made[-1]

    yield make
    for platform in made:
        for pod_id in platform.compute.own.pods():
            platform.compute.own.release(pod_id)
        if "store" in vars(platform):
            platform.store.close()


@pytest.fixture
def platform(make_platform):
    return make_platform()
