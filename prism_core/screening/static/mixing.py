"""Finds a dense, unmasked map along the time axis, which lets each position see its own label.

Only this one shape is plain from the source. The exam's causality check catches the others.
"""

import ast
import re
from collections.abc import Iterator

from prism_core.screening.static.code import Code, arguments, assignments, last_word, variable
from prism_core.screening.static.finding import Hit, quoted

_LENGTH = re.compile(
    r"(max_)?(seq(uence)?(_?len(gth)?)?|(context|ctx)_(len(gth)?|size))"
    r"|n_ctx|n_positions|block_size|max_position_embeddings"
)
_MIXER = re.compile(r"(^|[._])(token|seq|t|time)_?mix")
_WIDTH = re.compile(r"^[dcDC]$|^d_|dim|emb|hidden|width|channel|feature|inner")
_MASKING = re.compile(r"tri[lu]|mask|causal", re.IGNORECASE)
_SWAPS = {"transpose", "swapaxes", "swapdims", "movedim"}
_RESHAPES = {"view", "reshape", "flatten"}
_AXES = [{1, 2}, {-1, -2}, {1, -1}]
_TIME_LAST = re.compile(r"\w+ (\w+) (\w+) ?-> ?\w+ \2 \1")
_Member = tuple[ast.ClassDef | None, str]
"""A class, and a variable in it such as `self.x`."""


def non_causal_mixing(code: Code) -> Iterator[Hit]:
    layers, matrices = _maps_over_time(code)
    if not layers and not matrices:
        return
    named = (*code.all(ast.Name), *code.all(ast.Attribute))
    masked_classes = {code.owner[node] for node in named if _MASKING.search(last_word(node))}
    uses = [n for n in code.all(ast.Attribute) if variable(n) and isinstance(n.ctx, ast.Load)]
    if masked_classes:  # a layer that is handled, not just called, may be masked in place
        handled = {node.attr for node in code.all(ast.Attribute) if _is_handled(code, node)}
        layers = {layer for layer in layers if layer[1].removeprefix("self.") not in handled}
    swapped = _swapped(code)
    for node in uses:
        member, user = (code.owner[node], variable(node)), code.parent[node]
        is_swapped = isinstance(user, ast.Call) and swapped.intersection(user.args[:1])
        is_unmasked = member[0] not in masked_classes and _is_product(user)
        if (member in layers and is_swapped) or (member in matrices and is_unmasked):
            message = f"{quoted(member[1])} mixes all positions, so each sees later tokens"
            yield Hit("NonCausalLabelLeak", user, message)


def _is_handled(code: Code, node: ast.Attribute) -> bool:
    is_called = getattr(code.parent[node], "func", None) is node
    return isinstance(node.ctx, ast.Load) and not is_called


def _is_product(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return last_word(node.func) in {"einsum", "matmul", "bmm", "linear"}
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.MatMult)


def _maps_over_time(code: Code) -> tuple[set[_Member], set[_Member]]:
    """Returns the members that are a Linear over the sequence, and the T by T parameters."""
    layers: set[ast.AST] = set()
    squares: set[ast.AST] = set()
    linears: set[ast.AST] = set()
    for call in code.all(ast.Call):  # an inner call comes before the one around it
        word, given = last_word(call.func), arguments(call)
        if word == "Linear" or (word == "Sequential" and linears.intersection(given[:1])):
            if not given or _WIDTH.search(last_word(given[0])):
                continue
            if word == "Sequential" or variable(given[0]) or _is_length(given[0]):
                linears.add(call)
            if given[0] in layers or _spans_sequence(given):
                layers.add(call)
        elif word in {"randn", "rand", "zeros", "ones", "empty"} and given:
            shape = given[0].elts if isinstance(given[0], ast.Tuple | ast.List) else call.args
            if len(shape) >= 2 and all(map(_is_length, shape[-2:])):
                above = code.parent[call]
                squares.add(code.parent[above] if isinstance(above, ast.BinOp) else above)
    layer_members: set[_Member] = set()
    matrix_members: set[_Member] = set()
    for statement in code.all(ast.Assign):
        for target, value in assignments(statement):
            member = (code.owner[statement], variable(target))
            if value in layers or (value in linears and _MIXER.search(member[1])):
                layer_members.add(member)
            elif value in squares and last_word(getattr(value, "func", value)) == "Parameter":
                matrix_members.add(member)
    return layer_members, matrix_members


def _spans_sequence(sizes: list[ast.expr]) -> bool:
    """Returns whether a layer spans the sequence. One that pools a `block_size` block does not."""
    needed = sizes[:2] if last_word(sizes[0]) == "block_size" else sizes[:1]
    return all(map(_is_length, needed))


def _is_length(node: ast.AST) -> bool:
    return bool(_LENGTH.fullmatch(last_word(node)))


def _swapped(code: Code) -> set[ast.AST]:
    """Returns the expressions whose last two axes were exchanged an odd number of times."""
    swapped: set[ast.AST] = set()
    variables: set[str] = set()
    for node in code.nodes:
        match node:
            case ast.Name(id=name) if name in variables:
                swapped.add(node)
            case ast.Attribute(value=base, attr="mT") if base not in swapped:
                swapped.add(node)
            case ast.Subscript(value=base) | ast.BinOp(left=base) if base in swapped:
                swapped.add(node)
            case ast.Call(func=function, args=given) if last_word(function) not in _RESHAPES:
                inputs = [*given[:1], getattr(function, "value", function)]
                if _is_swap(code, node) != any(value in swapped for value in inputs):
                    swapped.add(node)
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                (variables.add if value in swapped else variables.discard)(name)
            case ast.FunctionDef():
                variables.clear()
    return swapped


def _is_swap(code: Code, call: ast.Call) -> bool:
    word = last_word(call.func)
    if word == "rearrange":
        return any(_TIME_LAST.fullmatch(code.text(node)) for node in call.args)
    given = arguments(call)
    if given and isinstance(given[-1], ast.Tuple | ast.List):
        given = given[-1].elts
    axes = [axis for node in given if (axis := _integer(node)) is not None]
    return (word in _SWAPS and set(axes) in _AXES) or (word == "permute" and axes == [0, 2, 1])


def _integer(node: ast.AST) -> int | None:
    match node:
        case ast.Constant(value=int(value)):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(value))):
            return -value
    return None
