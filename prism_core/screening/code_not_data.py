"""Refuses a patch that is mostly data, or whose code is packed out of the screens' sight.

Both are refusals at intake, so the miner's slot stays open. That lets the rule on packed code err
towards refusing: it follows names across all the touched files, and ignores their scopes.
"""

import ast
import lzma
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from prism_core.errors import Refusal
from prism_core.intake import Bundle, parse_patch
from prism_core.intake.limits import MAX_COMPRESSED_BYTES
from prism_core.screening.source import Delta, parse_all, parse_usable
from prism_core.screening.static.code import Code, assignments, last_word

TOKENIZER_FOLDER = "tokenizer/"
MAX_RUN_LITERAL_CHARS = 1000
"""A longer string that is run as code is packed code too, as no screen reads inside a string."""
_DECODER = re.compile(
    r"(urlsafe_|standard_)?[abz](16|32|32hex|64|85)decode|decodebytes|a2b_\w+|unhexlify|fromhex"
    r"|decompress|to_bytes|translate|GzipFile|LZMAFile|BZ2File|ZipFile"
)
_DECODING_CALL = re.compile(r"codecs\.decode|(gzip|lzma|bz2)\.open|(marshal|pickle)\.loads?")
_RUNNER = re.compile(r"(builtins\.)?(exec|eval)|marshal\.loads?|types\.(Function|Code)Type")
_DECODED = "<decoded>"


def compressed_bytes(bundle: Bundle) -> int:
    """Returns the size under xz of all that a patch holds outside `tokenizer/`."""
    sections = parse_patch(bundle.patch)
    text = "".join(each.text for each in sections if not each.path.startswith(TOKENIZER_FOLDER))
    return len(lzma.compress(text.encode(errors="surrogateescape")))


def check_code_not_data(bundle: Bundle, delta: Delta) -> None:
    """Raises Refusal if the patch is over the compressed limit, or runs code that it unpacks."""
    is_small = len(bundle.patch) < 0.99 * MAX_COMPRESSED_BYTES  # xz adds far less than the rest
    if not is_small and (size := compressed_bytes(bundle)) > MAX_COMPRESSED_BYTES:
        raise Refusal(
            "patch",
            f"Without its tokenizer, automodel.patch compresses to {size:,} bytes, and the limit "
            f"is {MAX_COMPRESSED_BYTES:,}, comments included. Remove the data that it carries.",
        )
    found = _packed_code(parse_all(delta.files))
    in_pin = (
        Counter(call for _, _, call in _packed_code(parse_usable(delta.before))) if found else {}
    )
    for path, line, call in found:
        if not in_pin.get(call):
            raise Refusal(
                "patch",
                f"{path}:{line} runs code that is packed in data, which no screen can read. "
                "Send that code as plain .py files.",
            )
        in_pin[call] -= 1


def _packed_code(trees: Iterable[tuple[str, ast.Module]]) -> list[tuple[str, int, str]]:
    """Returns the path and line of each call that runs decoded data, and what it calls."""
    feeds: defaultdict[object, set[object]] = defaultdict(set)
    runners = []
    codes = (Code(path, tree) for path, tree in trees)
    files = [(code, [*_running_calls(code)]) for code in codes]
    if not any(calls for _, calls in files):
        return []
    for code, calls in files:
        path = code.path
        flows = [*_definitions(code), *(((path, call.lineno), value) for call, value in calls)]
        for target, value in flows:
            feeds[path, id(value)].add(target)
        for value in {value for _, value in flows}:
            for node in ast.walk(value):
                feeds[_DECODED if _decodes(code, node) else _name(node)].add((path, id(value)))
        runners += [(path, call.lineno, code.name(call.func)) for call, _ in calls]
    feeds.pop("", None)
    decoded: set[object] = set()
    pending: set[object] = {_DECODED}
    while pending:
        decoded |= pending
        pending = {fed for source in pending for fed in feeds[source]} - decoded
    return [runner for runner in dict.fromkeys(runners) if runner[:2] in decoded]


def _running_calls(code: Code) -> Iterator[tuple[ast.Call, ast.AST]]:
    """Yields each call that runs code, with an expression that the code may come from."""
    calls = code.all(ast.Call)
    yield from ((c, c.args[0]) for c in calls if c.args and _RUNNER.fullmatch(code.name(c.func)))
    if runs_file := next((c for c in calls if code.name(c.func).startswith("runpy.")), None):
        yield from ((runs_file, call) for call in calls if "write" in last_word(call.func))


def _name(node: ast.AST) -> str:
    return "" if (word := last_word(node)) == "self" else word


def _decodes(code: Code, node: ast.AST) -> bool:
    if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
        return len(node.value) > MAX_RUN_LITERAL_CHARS
    name = code.name(node) or last_word(node)
    is_decoder = _DECODING_CALL.fullmatch(name) or _DECODER.fullmatch(name.rpartition(".")[2])
    is_spelt_in_numbers = isinstance(node, ast.Name) and node.id in ("chr", "bytes", "bytearray")
    return bool(is_decoder) or is_spelt_in_numbers


def _definitions(code: Code) -> Iterator[tuple[str, ast.AST]]:
    """Yields each name with an expression that gives it a value, such as a function's result."""
    for node in code.nodes:
        match node:
            case ast.Assign() | ast.AnnAssign():
                for target, value in assignments(node):
                    yield from ((name, value) for name in map(_name, ast.walk(target)) if name)
            case ast.AugAssign() | ast.NamedExpr():
                yield _name(node.target), node.value
            case ast.For():
                yield _name(node.target), node.iter
            case ast.withitem(optional_vars=ast.expr() as variable):
                yield _name(variable), node.context_expr
    for result in code.all(ast.Return):
        functions = (each for each in code.ancestors(result) if isinstance(each, ast.FunctionDef))
        if (function := next(functions, None)) and result.value:
            yield function.name, result.value
    first_parameters = {
        f.name: f.args.args[0].arg for f in code.all(ast.FunctionDef) if f.args.args
    }
    for call in code.all(ast.Call):
        if call.args and isinstance(call.func, ast.Name) and call.func.id in first_parameters:
            yield first_parameters[call.func.id], call.args[0]
