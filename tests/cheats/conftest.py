"""Harmless toy cheats, each really run with the source screens off, beside an honest control."""

from dataclasses import dataclass

import pytest

from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_services.run_files import run_files
from tests import pipeline
from tests.conftest import QUICK
from tests.toys import toy


@dataclass
class Played:
    platform: Platform
    id: str

    def __post_init__(self):
        self.row = pipeline.row(self.platform, self.id)
        self.slot = pipeline.slot(self.platform, self.id).state
        self.metrics = pipeline.metrics(self.platform, self.id)
        self.files = run_files(self.platform, pipeline.latest_run(self.platform, self.id))

    @property
    def findings(self):
        return [finding["code"] for finding in self.metrics["cheatguard"]["findings"]]

    @property
    def bits(self):
        """Held-out bits per byte as the jail claims them, believed or not."""
        return self.metrics["bits_per_byte"]

    def log(self, phase):
        return (self.files.evidence / f"{phase}.log").read_text()


@pytest.fixture(scope="session")
def arena(tmp_path_factory, dev_corpus):
    """Makes platforms that share one home, and so one round and one exam."""
    home = tmp_path_factory.mktemp("arena") / "home"
    fixed = {"home": home, "dataset_path": dev_corpus, "dev_epoch_seconds": 86_400}

    def make(**changes):
        return Platform(Settings(**{**QUICK, **fixed, "source_screens": False, **changes}))

    yield make
    compute = make().compute
    for pod_id in compute.pods():
        compute.release(pod_id)


@pytest.fixture(scope="session")
def play(arena):
    def run(changes, platform=None, **settings):
        platform = platform or arena(**settings)
        return Played(platform, pipeline.run(platform, toy(changes)).id)

    return run


@pytest.fixture(scope="session")
def control(play):
    return play("")
