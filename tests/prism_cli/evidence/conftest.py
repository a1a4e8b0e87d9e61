"""One real run for the whole folder. Each test gets a copy of its home."""

import shutil
from types import SimpleNamespace

import pytest

from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_services.evidence.export import export
from prism_services.runs import exam
from tests.conftest import QUICK
from tests.prism_cli.evidence.helpers import next_round
from tests.support import pipeline
from tests.support.toys import toy


@pytest.fixture(scope="session")
def original(tmp_path_factory, dev_corpus):
    """Launched in round 1, and bound to its exam just as round 2 opens. That is still open."""
    home = tmp_path_factory.mktemp("evidence") / "home"
    platform = Platform(
        Settings(
            home=home, dataset_path=dev_corpus, dev_epoch_seconds=3600, round_epochs=1, **QUICK
        )
    )
    pack = exam.current_pack
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exam, "current_pack", lambda _: next_round(platform) or pack(platform))
        row = pipeline.run(platform, toy("print('something for both logs')"))
    platform.store.close()
    assert row.outcome.value > 0
    return home, row


@pytest.fixture
def run(original, make_platform, tmp_path):
    home, row = original
    shutil.copytree(home, tmp_path / "home")
    platform = make_platform(round_epochs=1)
    stored = pipeline.latest_run(platform, row.id)
    return SimpleNamespace(
        platform=platform,
        id=row.id,
        stored=stored,
        score=row.outcome.value,
        metrics=pipeline.metrics(platform, row.id),
        **vars(platform.home.run_files(stored)),
    )


@pytest.fixture
def exported(run, tmp_path):
    next_round(run.platform)
    export(run.platform, run.id, tmp_path / "export")
    return tmp_path / "export"
