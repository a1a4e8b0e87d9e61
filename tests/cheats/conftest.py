"""Harmless toy cheats, each really run with the source screens off, beside an honest control.

The toys that test confinement, marked `confinement`, also run in the seccomp jail on the
container-like host. PRISM_TEST_SECCOMP_JAIL=all runs every toy there.
"""

import functools
import json
import os
from dataclasses import dataclass

import pytest

from harness.jail.seccomp_jail.jail import best_kind
from harness.protocol.layout import RunFolder
from harness.protocol.order import Host
from prism_resources.compute.local import LocalCompute
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from tests.conftest import QUICK
from tests.fakes.container import needs_root, on_pod
from tests.support import pipeline
from tests.support.toys import toy


def confinement(test):
    test.tests_confinement = True
    return test


def pytest_generate_tests(metafunc):
    if "jail" not in metafunc.fixturenames:
        return
    jails = ["bubblewrap"]
    marked = getattr(metafunc.function, "tests_confinement", False)
    if marked or os.environ.get("PRISM_TEST_SECCOMP_JAIL") == "all":
        jails.append(pytest.param(best_kind(), id="second", marks=needs_root))
    metafunc.parametrize("jail", jails, indirect=True)


class ContainerCompute(LocalCompute):
    """Local pods whose examiner runs on the container-like host."""

    def start(self, pod_id, phase):
        path = RunFolder(self._root / pod_id).host
        Host.read(path).model_copy(update={"jail": best_kind()}).write(path)
        on_pod(super().start, pod_id, phase)


@dataclass
class Played:
    platform: Platform
    id: str

    def __post_init__(self):
        self.row = pipeline.row(self.platform, self.id)
        self.slot = pipeline.slot(self.platform, self.id).state
        self.metrics = pipeline.metrics(self.platform, self.id)
        self.files = self.platform.home.run_files(pipeline.latest_run(self.platform, self.id))

    @property
    def findings(self):
        return [finding["code"] for finding in self.metrics["cheatguard"]["findings"]]

    @property
    def bits(self):
        """Held-out bits per byte as the jail claims them, believed or not."""
        return self.metrics["bits_per_byte"]

    @property
    def jails(self):
        """The one that the evidence names for each phase."""
        reports = (self.files.evidence / name for name in ("training.json", "responses.json"))
        return [json.loads(path.read_bytes())["execution"]["jail"] for path in reports]

    def log(self, phase):
        return (self.files.evidence / f"{phase}.log").read_text()


@pytest.fixture
def jail(request):
    return request.param


@pytest.fixture(scope="session")
def platforms(tmp_path_factory, dev_corpus):
    """Makes platforms that share one home, and so one round and one exam."""
    home = tmp_path_factory.mktemp("arena") / "home"
    fixed = {"home": home, "dataset_path": dev_corpus, "dev_epoch_seconds": 86_400}

    def make(jail="bubblewrap", **changes):
        platform = Platform(Settings(**{**QUICK, **fixed, "source_screens": False, **changes}))
        if jail != "bubblewrap":
            platform.compute.own.__class__ = ContainerCompute
        return platform

    yield make
    compute = make().compute.own
    for pod_id in compute.pods():
        compute.release(pod_id)


@pytest.fixture
def arena(platforms, jail):
    return functools.partial(platforms, jail)


def play_on(platform, changes):
    note = {
        "note.txt": f"{type(platform.compute.own).__name__}\n"
    }  # or the two jails' patches are one
    return Played(platform, pipeline.run(platform, toy(changes, note)).id)


@pytest.fixture
def play(arena):
    def run(changes, platform=None, **settings):
        return play_on(platform or arena(**settings), changes)

    return run


@pytest.fixture(scope="session")
def control(platforms):
    """Always under bubblewrap, so that the two jails are held to the same numbers."""
    return play_on(platforms(), "")
