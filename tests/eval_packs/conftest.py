import shutil
from pathlib import Path

import pytest

import eval_packs
from eval_packs import Battery, build_pack, draw_exam


@pytest.fixture(scope="session")
def dev_rows():
    return Path(eval_packs.__file__).with_name("public_dev")


@pytest.fixture(scope="session")
def dev_pack(tmp_path_factory):
    return build_pack(tmp_path_factory.mktemp("dev_pack"), tier="public_dev")


@pytest.fixture
def source_dir(tmp_path, dev_rows):
    """Benchmark files that a test may damage."""
    return shutil.copytree(dev_rows, tmp_path / "sources")


@pytest.fixture
def build(tmp_path, source_dir):
    def from_source_dir(out=tmp_path / "pack", **options):
        return build_pack(out, tier="public", source_dir=source_dir, **options)

    return from_source_dir


def draw_g2(pack, *, seed, heldout=(), **options):
    battery = Battery.sized("dev", **{"groups": ["g2"], **options})
    return draw_exam(pack, seed=seed, battery=battery, heldout=heldout)
