"""dagster-celery's executor, taught to send a step again when its worker is gone.

Alone, it waits for such a step for ever. Redis can hand a message out again after a fixed time,
but that must be longer than the slowest step. So the run asks the workers what they hold instead.
"""

import functools
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dagster as dg
from celery import Celery
from celery.exceptions import WorkerLostError
from celery.result import AsyncResult
from dagster._core.execution.retries import RetryMode
from dagster_celery.core_execution_loop import core_celery_execution_loop
from dagster_celery.executor import CeleryExecutor, _submit_task

from prism_core.errors import OperatorFault
from prism_resources.dagster.broker import app_args, broker_faults, queued
from prism_resources.settings import Settings

ROLL_CALL_PERIOD_S, ANSWER_WITHIN_S = 5, 1
LOST_AFTER_S, NO_WORKER_AFTER_S = 20, 120
MAX_SENDS = 3


class RollCall:
    """Which of a run's steps are accounted for."""

    def __init__(self) -> None:
        self.seen_s: dict[str, float] = {}
        """By task: when a worker last held it, or it may have been in the queue."""
        self.taken_s = self._answered_s = time.monotonic()
        self._ever_held: set[str] = set()

    def take(self, app: Celery) -> None:
        if time.monotonic() < self.taken_s + ROLL_CALL_PERIOD_S:
            return
        is_drained = not queued(app)
        answers = app.control.inspect(timeout=ANSWER_WITHIN_S).query_task(*self.seen_s) or {}
        self.taken_s = now = time.monotonic()
        if answers:
            self._answered_s = now
        elif now > self._answered_s + NO_WORKER_AFTER_S:
            raise OperatorFault(
                f"no worker has answered for {NO_WORKER_AFTER_S} s: start `prism worker`"
            )
        held = {id for answer in answers.values() for id in answer}
        self._ever_held |= held
        for id in self.seen_s:
            if id in held or not (is_drained or id in self._ever_held):
                self.seen_s[id] = now


class Delivery:
    """One step, however often it is sent. To dagster-celery's loop it is a task's result."""

    def __init__(
        self,
        send: Callable[[], AsyncResult],
        roll_call: RollCall,
        warn: Callable[[str], None],
        key: str,
    ) -> None:
        self._send, self._roll_call, self._warn, self._key = send, roll_call, warn, key
        self._sends = 0
        with broker_faults():
            self._start()

    def _start(self) -> None:
        self._sends += 1
        self._task = self._send()
        self._roll_call.seen_s[self._task.id] = time.monotonic()

    def ready(self) -> bool:
        task, roll_call = self._task, self._roll_call
        with broker_faults():
            roll_call.take(task.app)
            ended = task.ready()
            if not ended and roll_call.taken_s < roll_call.seen_s[task.id] + LOST_AFTER_S:
                return False
            del roll_call.seen_s[task.id]
            if ended and not isinstance(task.result, WorkerLostError):
                return True
            if self._sends == MAX_SENDS:
                raise OperatorFault(f"step {self._key} lost its worker {MAX_SENDS} times")
            self._warn(f"Step {self._key} lost its worker, and is sent again.")
            task.revoke()
            self._start()
            return False

    def get(self) -> list[str]:
        with broker_faults():
            events: list[str] = self._task.get()
            self._task.forget()
        return events

    def revoke(self) -> None:
        self._sends = MAX_SENDS  # the run is stopping
        with broker_faults():
            self._task.revoke()


class OnWorkers(CeleryExecutor, dg.Executor):  # type: ignore[misc]
    """`tags` are put on the run before any step is sent."""

    def __init__(self, settings: Settings, *, tags: Mapping[str, str]) -> None:
        super().__init__(retries=RetryMode.ENABLED, **app_args(settings))
        self._tags = tags

    def execute(self, plan_context: Any, execution_plan: Any) -> Iterator[dg.DagsterEvent]:
        plan_context.instance.add_run_tags(plan_context.run_id, self._tags)
        roll_call = RollCall()

        def submit(app: Celery, context: Any, step: Any, *more: object) -> Delivery:
            send = functools.partial(_submit_task, app, context, step, *more)
            return Delivery(send, roll_call, context.log.warning, step.key)

        yield from core_celery_execution_loop(plan_context, execution_plan, submit)
