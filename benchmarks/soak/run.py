"""One soak, from the rush to the checks."""

import contextlib
import random
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.soak import promises
from benchmarks.soak.faults import RESTARTS, Faults
from benchmarks.soak.memory import Memory
from benchmarks.soak.miners import Crowd
from benchmarks.soak.stage import Stage, staged
from prism_core.errors import OperatorFault, PrismError
from prism_core.lifecycle import Status
from prism_services.audit.queue import claims_to_verify, unexamined
from prism_services.runs.checkpoints import verify_parked

LOOK_PERIOD_S, REPORT_PERIOD_S = 2, 30
SPARED_FROM, WARM_FROM = 0.3, 0.5
"""Shares of the entries that have ended. A process that is killed shows no leak, so from the first
only runs and services fail, and from the second memory is measured."""


def soak(folder: Path, seed: int, *, hotkeys: int, limit_s: float) -> list[str]:
    """Returns every breach."""
    rng = random.Random(seed)
    with staged(folder, rng.randbytes(32)) as stage, ThreadPoolExecutor(4) as pool:
        receiver = stage.platform.signing_key.hotkey
        crowd = Crowd(rng, hotkeys, stage.recordings, url=stage.up.api_url, receiver=receiver)
        faults, memory, deadline = Faults(stage, rng), Memory(), time.monotonic() + limit_s
        tasks = (crowd.rush, faults.inflict, faults.trouble_the_gateway, faults.lose_the_audit_box)
        threads = [pool.submit(task) for task in tasks]
        try:
            for _ in _looks(stage, faults, deadline):
                for thread in filter(lambda each: each.done(), threads):
                    thread.result()
                with contextlib.suppress(OperatorFault):  # PostgreSQL is down
                    has_met_all = faults.done["audit box lost"] and faults.done["long outage"]
                    if _tend(stage, crowd, faults, memory) == 1 and has_met_all:
                        break
        finally:
            faults.over.set(), crowd.leave()
        for thread in threads:
            thread.result()
        for _ in _looks(stage, faults, deadline):
            with stage.platform.store.read() as tx:
                settings = stage.platform.settings
                if not (claims_to_verify(settings, tx) or unexamined(settings, tx)):
                    break
        last_epoch = stage.platform.chain.epoch()
        for _ in _looks(stage, faults, deadline):
            memory.sample(stage.processes())
            if _has_settled(stage, last_epoch):
                break
        print(f"  answers to miners: {dict(crowd.answers)}\n  faults: {dict(faults.done)}")
        for name, first, last in memory.ends():
            print(f"  {name}: {first / 1e6:.0f} MB, then {last / 1e6:.0f} MB ({last / first:.3f})")
        return [
            *(["the time limit was reached"] if time.monotonic() > deadline else []),
            *(f"no {kind}" for kind, count in faults.done.items() if not count),
            *crowd.complaints,
            *_breaches(stage, crowd, faults, last_epoch),
            *memory.broken(),
        ]


def _looks(stage: Stage, faults: Faults, deadline: float) -> Iterator[None]:
    report_at = 0.0
    while time.monotonic() < deadline and stage.up.process.poll() is None:
        yield
        if time.monotonic() >= report_at:
            report_at = time.monotonic() + REPORT_PERIOD_S
            with contextlib.suppress(OperatorFault), stage.platform.store.read() as tx:
                counts = ", ".join(
                    f"{n} {name}" for name, n in tx.submissions.counts().items() if n
                )
                epoch, when = stage.platform.chain.epoch(), time.strftime("%X")
                print(f"  {when} epoch {epoch}, {faults.done.total()} faults: {counts}", flush=True)
        time.sleep(LOOK_PERIOD_S)


def _tend(stage: Stage, crowd: Crowd, faults: Faults, memory: Memory) -> float:
    """Returns the share of miners whose entry has ended."""
    with stage.platform.store.read() as tx:
        statuses = {row.id: row.status for row in tx.submissions.newest()}
    for miner in crowd.miners:
        for id in list(miner.accepted):
            if statuses.get(id) is Status.FAILED:
                crowd.answers["sent again after a failure"] += 1
                crowd.send_again(miner, id)
            if miner.habit == "unlucky" and not miner.resends:
                for name in [name for name in list(stage.verda.deployments) if id[:12] in name]:
                    stage.verda.vanish(name)
    if statuses:
        crowd.browse(random.choice(list(statuses)))
    counts = Counter(statuses.values())
    ended = (counts[Status.TERMINATED] + counts[Status.REJECTED]) / len(crowd.miners)
    if ended >= SPARED_FROM and all(faults.done[kind] for kind in RESTARTS):
        faults.spares_processes.set()
    if ended >= WARM_FROM and faults.spares_processes.is_set():
        memory.sample(stage.processes())
    return ended


def _has_settled(stage: Stage, last_epoch: int) -> bool:
    """The epoch of the last score is closed, and no pod is waited for."""
    with stage.platform.store.read() as tx:
        newest = tx.epochs.newest_with_leaves()
        return newest is not None and newest.number > last_epoch and not tx.runs.unreleased()


def _breaches(stage: Stage, crowd: Crowd, faults: Faults, last_epoch: int) -> Iterator[str]:
    platform, lium, verda = stage.platform, stage.lium, stage.verda
    paid_for = [pod.name for pod in lium.rents] + [job.id.rpartition("-")[0] for job in verda.jobs]
    shutil.copytree(stage.artifact_disk, platform.home.root / "artifacts", dirs_exist_ok=True)
    with platform.store.read() as tx:
        yield from promises.one_outcome_each(tx, crowd.miners, [r.score for r in stage.recordings])
        yield from promises.one_slot_each(tx, crowd.miners)
        live = [*lium.pods(), *verda.deployments, *stage.audit_box.pods()]
        yield from promises.no_pod_left(tx, live=live, paid_for=paid_for)
        yield from promises.one_leaf_each(
            tx,
            dict(stage.gateway.leaves),
            range(last_epoch + 1),
            outage=faults.outage_epochs,
            refused=faults.refused_leaf,
        )
        yield from promises.no_liar_is_paid(stage.gateway.posts, crowd.miners)
        yield from promises.the_failed_sent_again(crowd.miners)
        yield from promises.the_best_is_paid(tx, last_epoch + 1)
        runs = [
            tx.runs.latest(row.id) for row in tx.submissions.newest(statuses=[Status.TERMINATED])
        ]
    print(f"  {len(runs)} scored; {len(lium.rents)} Lium pods, {len(verda.jobs)} Verda jobs")
    for run in (run for run in runs if run.backend != "verda"):
        try:
            verify_parked(platform.home, run)
        except (PrismError, OSError) as error:
            yield f"the checkpoint of {run.pod_id} is not whole: {error}"
