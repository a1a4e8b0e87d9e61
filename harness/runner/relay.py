"""Lets every process of a training jail use the stream and the telemetry.

Only the runner's own process is connected to the examiner. A worker, forked or spawned, connects
to a Unix socket of that process instead, and speaks the same frames. A thread there passes each
of the worker's requests on whole, so a worker that is killed leaves no half frame behind.
"""

import contextlib
import os
import socket
import tempfile
from collections.abc import Callable

from harness.protocol.frames import Channel
from harness.runner.link import Header, Link, receive, serve_in_background

ADDRESS_VARIABLE = "PRISM_RELAY"

Draw = Callable[[Header, Callable[[], None] | None], tuple[Header, bytearray]]
"""Asks the meter. Its second argument sends a worker's snapshot; None means the runner's model."""

_links: dict[int, Link] = {}
"""The link of each process, by id, because a fork inherits its parent's and must not use it."""


def own_link() -> Link | None:
    """Return this process's link to the examiner, or None where no training is going on."""
    if os.getpid() not in _links and (address := os.environ.get(ADDRESS_VARIABLE)):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(address)
        _links[os.getpid()] = Link(connection.detach())
    return _links.get(os.getpid())


class Relay:
    """Serves the workers. It is made just before `train`; until then `own_link` returns None."""

    def __init__(self, link: Link, draw: Draw) -> None:
        self._draw = draw
        self._link = _links[os.getpid()] = link
        address = os.environ[ADDRESS_VARIABLE] = f"{tempfile.mkdtemp(prefix='prism-')}/relay"
        serve_in_background(socket.create_server(address, family=socket.AF_UNIX), self._serve)

    def _serve(self, connection: socket.socket) -> None:
        worker = Channel(connection)

        def pass_on_snapshot() -> None:
            worker.send({"kind": "snapshot"})
            while (frame := receive(worker))[0]["kind"] != "sent":
                self._link.tell(payload=memoryview(frame[1]), **frame[0])

        with connection, contextlib.suppress(EOFError):
            worker.send({"paths": self._link.paths})
            while True:
                request, _ = receive(worker)
                if request["kind"] == "report":
                    self._link.tell(**request)
                else:
                    has_model = request.pop("has_model")
                    reply, batch = self._draw(request, pass_on_snapshot if has_model else None)
                    worker.send(reply, memoryview(batch))
