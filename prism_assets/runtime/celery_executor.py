"""Sends a run's steps to Celery workers through Redis, and again if a step's worker is gone.

dagster-celery's own executor waits for such a step for ever. Redis can hand a message out again
after a fixed time, but that time must be longer than the slowest step. So the run asks the workers
what they hold instead. The broker's URL has a password, so no error here quotes it.

A step that is still queued when its run has ended is dropped. If the last step dies just after its
commit, the result stands, and a rescoring's second try fails as overtaken. Redis needs no
persistence.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dagster as dg
import redis
from celery import Celery, states
from celery.exceptions import TaskRevokedError, WorkerLostError
from celery.result import AsyncResult
from dagster._core.execution.retries import RetryMode
from dagster_celery.config import DEFAULT_CONFIG
from dagster_celery.core_execution_loop import core_celery_execution_loop
from dagster_celery.executor import CeleryExecutor, _submit_task
from dagster_celery.make_app import make_app
from kombu.exceptions import KombuError

from prism_core.errors import OperatorFault
from prism_resources.settings import Settings

QUEUE = "dagster"
SOCKET_TIMEOUT_S = 30
CONFIG = {
    **DEFAULT_CONFIG,
    "broker_transport_options": {"max_retries": 3, "socket_timeout": SOCKET_TIMEOUT_S},
    "redis_socket_timeout": SOCKET_TIMEOUT_S,
    "task_track_started": True,
    "worker_disable_prefetch": True,  # a busy worker leaves the next chunk to an idle one
    "worker_max_tasks_per_child": 100,  # dagster-celery opens an instance a step, and closes none
    "worker_hijack_root_logger": False,
    "worker_redirect_stdouts": False,
}


def app_args(settings: Settings) -> dict[str, Any]:
    """Raises OperatorFault unless the broker answers."""
    if settings.celery_broker_url is None:
        raise OperatorFault("workers need PRISM_CELERY_BROKER_URL, a URL like redis://host:6379/0")
    url = settings.celery_broker_url.get_secret_value()
    if not url.startswith(("redis://", "rediss://")):
        raise OperatorFault("PRISM_CELERY_BROKER_URL is not a URL like redis://host:6379/0")
    args = {"broker": url, "backend": url, "config_source": CONFIG}
    with broker_faults(), make_app(args) as app:
        app.backend.client.ping()
    return args


def queued(app: Celery) -> int:
    """How many steps, of any run, no worker has taken yet."""
    with app.connection_for_read() as connection:
        return int(connection.default_channel.queue_declare(QUEUE).message_count)


@contextlib.contextmanager
def broker_faults() -> Iterator[None]:
    """Celery gives up on a broker with RuntimeError, and on a bad URL with ValueError."""
    try:
        yield
    except (redis.RedisError, KombuError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise OperatorFault(
            f"cannot use the Redis of PRISM_CELERY_BROKER_URL: {type(error).__name__}"
        ) from None


ROLL_CALL_PERIOD_S, ANSWER_WITHIN_S = 5, 1
LOST_AFTER_S, NO_WORKER_AFTER_S = 20, 120
MAX_SENDS = 3


class RollCall:
    """Which of a run's steps are accounted for."""

    def __init__(self) -> None:
        self.seen_s: dict[str, float] = {}
        """By task: when a worker last held it, or it may have been in the queue."""
        self.taken_s = self._answered_s = time.monotonic()
        self.begun: set[str] = set()
        """Tasks that are known to have left the queue."""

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
        for id in self.seen_s:
            if id in held or not (is_drained or id in self.begun):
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
        self._sends, self._is_revoked = 0, False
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
            state = task.state
            if state == states.STARTED:
                roll_call.begun.add(task.id)
            if self._is_revoked and state == states.PENDING:  # only a worker would ever say more
                return True
            ended = state in states.READY_STATES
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
            if self._is_revoked and not self._task.ready():
                raise TaskRevokedError
            result: list[str] | Exception = self._task.get(propagate=False)
            self._task.forget()
        if isinstance(result, Exception):  # the worker's, and no fault of the broker
            raise result
        return result

    def revoke(self) -> None:
        self._sends, self._is_revoked = MAX_SENDS, True  # the run is stopping
        with broker_faults():
            self._task.revoke()


class OnWorkers(CeleryExecutor, dg.Executor):  # type: ignore[misc]
    """Puts `tags` on the run before any step is sent, so that the workers can check them."""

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
