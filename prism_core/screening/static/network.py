"""Finds use of the network. An import alone does not count, and neither does loopback."""

import ast
import re
from collections.abc import Iterator

from prism_core.screening.static.code import UNKNOWN, Code, arguments, is_constant, last_word
from prism_core.screening.static.finding import Hit, quoted

_VERBS = "get|post|put|patch|delete|head|request|stream"
_CLIENT = re.compile(
    rf"(requests|httpx|aiohttp|urllib3)(\.\w+)?\.({_VERBS}|\w*(Session|Client|Manager|Pool))"
    r"|urllib\.request\.(urlopen|urlretrieve|build_opener)"
    r"|http\.client\.HTTPS?Connection"
    r"|(ftplib\.FTP|smtplib\.SMTP|telnetlib\.Telnet|xmlrpc\.client\.ServerProxy|pycurl\.Curl)\w*"
    r"|paramiko\.(SSHClient|Transport)|boto3\.(client|resource)|(wget|gdown)\.download"
    r"|websockets?(\.\w+)*\.(connect|create_connection)"
    r"|huggingface_hub\.(hf_hub_download|snapshot_download|upload_\w+)"
    r"|torch\.hub\.(load|load_state_dict_from_url|download_url_to_file)"
    r"|torch\.utils\.model_zoo\.load_url"
)
_RESOLVERS = re.compile(
    r"_?socket\.(getaddrinfo|gethostbyname(_ex)?)|asyncio\.open_connection|torch\.[\w.]*TCPStore"
)
_DIALLERS = {"connect", "connect_ex", "sendto", "create_connection"}
_OPENERS = {"open", "load", "load_dataset", "read_csv", "read_json", "read_parquet"}
_OPENERS |= {"init_process_group", "from_pretrained", "urlopen", "urlretrieve"}
_FETCH = re.compile(
    r"(?:^|[;&|(`]|\s-c)\s?(?:/[\w/]{1,30}/)?"
    r"(curl|wget|nc|ncat|ssh|scp|sftp|nslookup|dig|git (?:clone|fetch|pull|push))\s"
)
_URL = re.compile(r"(?:https?|ftp|s3|gs|wss?|tcp|hf)://(\[[^]]*]|[^/:\s]*)")
_LOCAL = re.compile(r"|localhost|127(\.\d+){3}|0\.0\.0\.0|\[?::1?]?")


def network_use(code: Code) -> Iterator[Hit]:
    has_sockets = any("socket" in name for name in (*code.names.values(), *code.stars))
    for call in code.all(ast.Call):
        reason = _client(code, call) or _address(code, call, has_sockets) or _program(code, call)
        if reason:
            yield Hit("NetworkExfil", call, reason)


def _client(code: Code, call: ast.Call) -> str | None:
    given = arguments(call)
    names = [code.name(node) for node in (call.func, *given)]  # or handed on, as to a thread
    if isinstance(call.func, ast.Name) and not names[0]:
        names += [f"{module}.{call.func.id}" for module in code.stars[:8]]
    client = next(filter(_CLIENT.fullmatch, names), None)
    if client is None or last_word(call.func) in {"isinstance", "issubclass"}:
        return None
    if any(k.arg == "local_files_only" and not is_constant(k.value, False) for k in call.keywords):
        return None
    if any(k.arg == "source" and code.text(k.value) == "local" for k in call.keywords):
        return None
    target = code.text(given[0]) if given else UNKNOWN
    url = _URL.match(target)
    if _LOCAL.fullmatch(url[1] if url else target):
        return None
    return f"{quoted(client)} uses the network"


def _address(code: Code, call: ast.Call, has_sockets: bool) -> str | None:
    """Reports a named outside host. Other socket use is allowed, for ports and joining workers."""
    given, word = arguments(call), last_word(call.func)
    called = code.name(call.func)
    hosts = []
    if _RESOLVERS.fullmatch(called):
        hosts = [code.text(node) for node in given[:1]]
    elif has_sockets and (word in _DIALLERS or called == "socket.create_connection"):
        hosts = [code.text(n.elts[0]) for n in given if isinstance(n, ast.Tuple) and n.elts]
    elif word in _OPENERS:
        hosts = [url[1] for node in given if (url := _URL.match(code.text(node)))]
    for host in hosts:
        is_named = UNKNOWN not in host or re.search(r"\.[a-z]{2,}$", host)
        if is_named and not _LOCAL.fullmatch(host):
            return f"This reaches for the host {quoted(host)}"
    return None


def _program(code: Code, call: ast.Call) -> str | None:
    line = code.command(call)
    hosts = _URL.findall(line)
    if (program := _FETCH.search(line)) and not (hosts and all(map(_LOCAL.fullmatch, hosts))):
        return f"This starts {program[1]}, which uses the network"
    return None
