"""The Redis that carries steps to workers. Its URL has a password, so no error here quotes it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import redis
from celery import Celery
from dagster_celery.config import DEFAULT_CONFIG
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
