"""The master dies at each of its writes and calls in turn. The pod replays one real run."""

import contextlib
import itertools
import shutil

import pytest

from prism_core.lifecycle import Status
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from prism_services.foundations.packs import current_pack
from prism_services.foundations.rounds import known_metagraph
from prism_services.runs import schedule
from prism_services.runs.reconcile import reconcile
from tests.conftest import QUICK
from tests.support.pipeline import drive, latest_run, row, submit, tick
from tests.support.pods import PAYER, RENTING, Pods
from tests.support.toys import toy

pytestmark = pytest.mark.slow


class Killed(BaseException):
    """No handler of the product's catches it, and nothing is written after it."""


def in_turn(calls, wait_s):
    for call in calls:
        call()


def die_at(point, platform, pods):
    countdown, write = itertools.count(point, -1), platform.store.write

    def check(*_):
        if next(countdown) <= 0:
            raise Killed

    @contextlib.contextmanager
    def doomed_write():
        with write() as tx:
            yield tx
            check()  # before the commit; the next point is after it

    pods.meet, platform.store.write = check, doomed_write


def test_after_a_crash_anywhere_it_is_trained_once_and_no_pod_is_left(
    tmp_path, dev_corpus, monkeypatch
):
    def start(name):
        settings = {**QUICK, **RENTING, "dataset_path": dev_corpus, "dev_epoch_seconds": 36_000}
        return Platform(Settings(home=tmp_path / name, **settings))

    def has_ended(platform):
        run = latest_run(platform, entry)
        return row(platform, entry).status.is_final and run.released_at_ms

    real = start("real")
    entry = submit(real, toy(), payer=PAYER)
    _ = current_pack(real), known_metagraph(real, real.chain), real.default_tokenizer(real.corpus)
    real.store.close()
    shutil.copytree(real.home.root, tmp_path / "accepted")
    local = real.compute.local("pods")
    local.release, real.compute.rented = lambda pod_id: None, lambda payer: local
    drive(real, lambda: has_ended(real))
    expected, files = row(real, entry), real.home.root / "pods" / latest_run(real, entry).pod_id
    assert expected.status is Status.TERMINATED

    monkeypatch.setattr(schedule, "run_concurrently", in_turn)
    for point in itertools.count():
        shutil.copytree(tmp_path / "accepted", tmp_path / str(point))
        doomed, revived, pods = start(str(point)), start(str(point)), Pods(files)
        die_at(point, doomed, pods.serve(doomed))
        with contextlib.suppress(Killed):
            while not has_ended(doomed):
                tick(doomed)
            break
        del pods.meet
        pods.serve(revived)
        while not has_ended(revived):
            tick(revived)
        reconcile(revived, revived.compute, revived.audit_compute)
        ended = row(revived, entry)
        assert (ended.outcome, ended.retry_count) == (expected.outcome, 0), point
        assert (list(pods.rents.values()), pods.live) == ([1], set()), point
        assert revived.vault.ids() == [], point
        doomed.store.close(), revived.store.close()
    assert point > 25
