"""A chat-completions service on the loopback interface, as strict as OpenRouter about turns."""

import itertools
import json
from collections import defaultdict, deque
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from tests.fakes.loopback import serve

KEY = "sk-or-stand-in-0123456789"
_ids = itertools.count()


class Reply(NamedTuple):
    body: object
    status: int = 200
    headers: tuple = ()


def says(content, *, tool_calls=None, tokens=100):
    """A reply in prose, or a dict as JSON."""
    text = json.dumps(content) if isinstance(content, dict) else content
    message = {"role": "assistant", "content": text, "tool_calls": tool_calls}
    return Reply({"choices": [{"message": message}], "usage": {"total_tokens": tokens}})


def calls(name, arguments=None, *, tokens=100):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    function = {"name": name, "arguments": text}
    call = {"id": f"call_{next(_ids)}", "type": "function", "function": function}
    return says(None, tool_calls=[call], tokens=tokens)


def verdict(kind="clean", codes=(), rationale="Nothing is amiss.", **more):
    arguments = {"verdict": kind, "cheat_codes": list(codes), "rationale": rationale}
    return calls("submit_verdict", arguments | more)


def error(code, message="a fault that the test asked for", *, status=None, headers=()):
    return Reply({"error": {"code": code, "message": message}}, status or code, headers)


DEFAULTS = {
    "similarity": says({"kind": "original", "score": 0.1, "closest": None, "evidence": []}),
    "quality": says({"quality_score": 850, "issues": []}),
    "agent": verdict(),
}


def kind_of(request):
    if "tools" in request:
        return "agent"
    return "quality" if "quality_score" in request["messages"][0]["content"] else "similarity"


class FakeOpenRouter:
    """Use as a context manager. It takes any bearer key, and notes it in `keys`.

    `requests` lists every body received, and `kinds` says which of similarity, quality and agent
    each was. `script(kind, *replies)` queues replies; after them comes `defaults[kind]`.
    """

    def __init__(self):
        self.requests = []
        self.keys = set()
        self.defaults = dict(DEFAULTS)
        self._scripts = defaultdict(deque)

    def __enter__(self):
        self._server, self.url = serve(_Handler, llm=self)
        self.url += "/api/v1"
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def kinds(self):
        return [kind_of(request) for request in self.requests]

    def script(self, kind, *replies):
        assert kind in DEFAULTS
        self._scripts[kind].extend(replies)

    def answer(self, path, authorization, request):
        self.requests.append(request)
        if path != "/api/v1/chat/completions":
            return error(404)
        if not authorization.startswith("Bearer "):
            return error(401)
        self.keys.add(authorization.removeprefix("Bearer "))
        if not request.get("model") or not _every_call_is_answered(request["messages"]):
            return error(400)
        script = self._scripts[kind := kind_of(request)]
        return script.popleft() if script else self.defaults[kind]


def _every_call_is_answered(messages):
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            if not waiting or waiting.pop(0) != message["tool_call_id"]:
                return False
        elif waiting:
            return False
        else:
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
    return not waiting


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self.server.llm.answer(self.path, self.headers.get("Authorization", ""), request)
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in (*reply.headers, ("Content-Length", str(len(body)))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
