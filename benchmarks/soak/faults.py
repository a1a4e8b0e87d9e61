"""What goes wrong, one thing after another in a seeded order."""

import contextlib
import random
import threading
import time
from collections import Counter
from collections.abc import Callable

import psutil

from benchmarks.soak.stage import EPOCH_S, SILENCE_S, Stage
from tests.fakes import gateway, lium, verda

PAUSE_S = (4, 14)
OUTAGE_S = (3, 10)
DISK_FULL_S = 30
LONG_OUTAGE_S = 2 * EPOCH_S + 15
"""Wherever it begins, one whole epoch passes within it."""
CATCH_UP_S = EPOCH_S / 2
"""How long PRISM has to post the leaves that it owes, and then those of the current epoch."""
RESTARTS = ("api killed", "daemon killed", "code server killed")


class Faults:
    """Each fault returns whether it found something to break, and has mended it by then."""

    def __init__(self, stage: Stage, rng: random.Random) -> None:
        self._stage, self._rng = stage, rng
        self._kinds: dict[str, Callable[[], bool]] = {
            "api killed": lambda: self._kill("api"),
            "daemon killed": lambda: self._kill("daemon"),
            "code server killed": lambda: self._kill("code"),
            "run killed": self._kill_run,
            "postgres killed": self._kill_postgres,
            "providers down": self._providers_down,
            "answers lost": self._lose_answers,
            "pod lost": self._lose_pod,
            "gateway down": self._gateway_down,
        }
        once = ("disk full", "long outage", "leaf refused", "audit box lost")
        self.done: Counter[str] = Counter(dict.fromkeys([*self._kinds, *once], 0))
        self.outage_epochs = range(0)
        """The epochs that may have no leaves, because the gateway was away."""
        self.refused_leaf: tuple[int, str] | None = None
        self._gateway_status: int | None = None
        self._gateway_is_away = self._refuses_a_leaf = False
        stage.gateway.before = self._gateway_answer
        self.spares_processes, self.over = threading.Event(), threading.Event()

    def inflict(self) -> None:
        """Until `over`. The API is killed first, in the middle of the rush."""
        deck = ["api killed"]
        while not self.over.wait(self._rng.uniform(*PAUSE_S)):
            kind = deck.pop()
            if not (kind in RESTARTS and self.spares_processes.is_set()):
                self.done[kind] += self._kinds[kind]()
            if not self.done["disk full"] and any(self._stage.artifact_disk.iterdir()):
                self.done["disk full"] += self._fill_disk()
            if not deck:
                deck = [*self._kinds, "run killed", "run killed"]
                self._rng.shuffle(deck)

    def trouble_the_gateway(self) -> None:
        """Takes the gateway away for two epochs, and then has it refuse one leaf for good."""
        chain = self._stage.platform.chain
        while not self._stage.gateway.leaves:
            if self.over.wait(1):
                return
        first, self._gateway_is_away = chain.epoch(), True
        time.sleep(LONG_OUTAGE_S)
        self._gateway_is_away, self._refuses_a_leaf = False, True
        time.sleep(CATCH_UP_S)
        self.outage_epochs = range(first, chain.epoch())
        self.done["long outage"] += 1

    def lose_the_audit_box(self) -> None:
        """Loses it in the middle of a job, for longer than a pod may be silent."""
        while not self._stage.audit_box.pods():
            if self.over.wait(1):
                return
        self._stage.audit_box.lose()
        time.sleep(SILENCE_S + 15)
        self._stage.audit_box.replace()
        self.done["audit box lost"] += 1

    def _gateway_answer(self, body: dict) -> int | None:
        if self._gateway_is_away:
            return 503
        leaf = (body["epoch"], body["miner_hotkey"])
        if self._refuses_a_leaf and leaf not in self._stage.gateway.leaves:
            self._refuses_a_leaf, self.refused_leaf = False, leaf
            self.done["leaf refused"] += 1
        return 400 if leaf == self.refused_leaf else self._gateway_status

    def _last(self) -> None:
        time.sleep(self._rng.uniform(*OUTAGE_S))

    def _kill(self, name: str) -> bool:
        return _killed(self._stage.processes().get(name))

    def _kill_run(self) -> bool:
        with contextlib.suppress(psutil.Error, KeyError, IndexError):
            return _killed(self._rng.choice(self._stage.processes()["launcher"].children()))
        return False

    def _kill_postgres(self) -> bool:
        self._stage.postgres.kill()
        self._last()
        self._stage.postgres.start()
        return True

    def _providers_down(self) -> bool:
        status = self._rng.choice([429, 500, 503])
        self._stage.verda.refuse = dict.fromkeys(verda.ROUTES, (status, "error", "an outage"))
        self._stage.lium.fail(".*", lium.error(status, Retry_After="5"), times=4)
        self._last()
        self._stage.verda.refuse = {}
        self._stage.lium.recover()
        return True

    def _lose_answers(self) -> bool:
        self._stage.verda.lose = ["create", "job", "result", "delete"]
        self._stage.lium.lose_rent_answer()
        self._stage.lium.fail("DELETE .*", lium.error(lium.HANG_UP), done=True)
        return True

    def _lose_pod(self) -> bool:
        stage, lost = self._stage, False
        for names, lose in (
            (list(stage.verda.deployments), stage.verda.vanish),
            (stage.lium.pods(), stage.lium.kill),
        ):
            if names:
                lose(self._rng.choice(names))
                lost = True
        return lost

    def _gateway_down(self) -> bool:
        self._gateway_status = self._rng.choice([503, gateway.HANG_UP])
        self._last()
        self._gateway_status = None
        return True

    def _fill_disk(self) -> bool:
        filler = self._stage.artifact_disk / "filler"
        with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))
        time.sleep(DISK_FULL_S)
        filler.unlink()
        return True


def _killed(process: psutil.Process | None) -> bool:
    if process is None:
        return False
    with contextlib.suppress(psutil.NoSuchProcess):
        process.kill()
        return True
    return False
