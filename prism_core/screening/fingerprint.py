"""Hashes the small computations in a piece of code, for the copy gate to compare.

Each operation is hashed with the operations that feed it, a few levels back, following local
variables to where they were set. Names, attributes and constants are all one and the same leaf. So
neither spelling, nor order, nor statements that feed nothing can move a hash.
"""

import ast
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import NamedTuple

ALGORITHM = 2
"""Raise it with any change to the hashes; stored fingerprints are then made again."""
LEVELS = 4
MIN_OPERATIONS = 3
"""Smaller computations are in everyone's code."""


class _Value(NamedTuple):
    hashes: tuple[bytes, ...]
    """The value's hash when looking back 0, 1, ... LEVELS operations."""
    sizes: tuple[int, ...]
    """How many operations each of those hashes covers."""


_LEAF = _Value((bytes(8),) * (LEVELS + 1), (0,) * (LEVELS + 1))
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_OPAQUE = (ast.Name, ast.Constant, ast.JoinedStr)
_BRANCH_START, _BRANCH_END = ast.Pass(), ast.Pass()


def hashes_of(statement: ast.stmt) -> set[int]:
    """Returns the signed 64-bit hashes of one top-level statement, wherever it stands."""
    found: set[bytes] = set()
    scopes: list[Sequence[ast.AST]] = [[statement]]
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    needed = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    while scopes:
        scopes += _Scope(found, needed).read(scopes.pop())
    return {int.from_bytes(each, signed=True) for each in found}


class _Scope:
    def __init__(self, found: set[bytes], needed: set[str]) -> None:
        self.found, self.needed = found, needed
        self.variables: dict[str, _Value] = {}
        self.shadowed: list[dict[str, _Value]] = [{}]

    def read(self, body: Sequence[ast.AST]) -> Iterator[Sequence[ast.AST]]:
        """Hash the statements in order, and yield the bodies of the scopes within."""
        todo = list(reversed(body))
        while todo:
            node = todo.pop()
            if node is _BRANCH_START:
                self.shadowed.append({})
            elif node is _BRANCH_END:
                # A branch may never run, so what it overwrites must not hide the main line.
                self.variables.update(self.shadowed.pop())
            elif isinstance(node, _SCOPES):
                yield node.body
            else:
                todo += reversed(self._statement(node))

    def _statement(self, node: ast.AST) -> Sequence[ast.AST]:
        """Hashes a statement's own expressions, and returns its parts that are still to be read."""
        match node:
            case ast.Assert() | ast.Raise():
                pass
            case ast.Assign(targets=targets, value=value):
                self._assign(targets, value)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign([target], value)
            case ast.AugAssign(target=target, op=op, value=value):
                self._assign([target], ast.BinOp(target, op, value))
            case ast.If(test=ast.Constant(value=taken)):
                return node.body if taken else node.orelse
            case ast.If() | ast.While():
                self._evaluate(node.test)
                start, end = _BRANCH_START, _BRANCH_END
                return [start, *node.body, end, start, *node.orelse, end]
            case ast.For() | ast.AsyncFor():
                self._bind(node.target, self._operation("each", [self._evaluate(node.iter)]))
                return [_BRANCH_START, *node.body, *node.orelse, _BRANCH_END]
            case ast.expr():
                self._evaluate(node)
            case _:
                return list(ast.iter_child_nodes(node))
        return []

    def _assign(self, targets: Sequence[ast.expr], source: ast.expr) -> None:
        if len(targets) == 1 and _may_do_nothing(targets[0], source):
            return
        if all(isinstance(each, ast.Name) and each.id not in self.needed for each in targets):
            return
        value = self._evaluate(source)
        for target in targets:
            self._bind(target, value)

    def _bind(self, whole: ast.expr, whole_value: _Value) -> None:
        todo = [(whole, whole_value)]
        while todo:
            target, value = todo.pop()
            if isinstance(target, ast.Name):
                if target.id in self.variables:
                    self.shadowed[-1].setdefault(target.id, self.variables[target.id])
                self.variables[target.id] = value
            elif isinstance(target, ast.Tuple | ast.List):
                for place, part in enumerate(target.elts):
                    item = value if value is _LEAF else self._operation(f"item {place}", [value])
                    todo.append((part, item))
            elif isinstance(target, ast.Subscript):
                self._operation("store", [self._evaluate(target), value])

    def _evaluate(self, root: ast.AST) -> _Value:
        order, todo = [], [root]
        while todo:
            operands = _operands(node := todo.pop())
            order.append((node, len(operands)))
            todo += operands
        values: list[_Value] = []
        for node, count in reversed(order):
            start = len(values) - count
            values[start:] = [self._value(node, values[start:])]
        return values[0]

    def _value(self, node: ast.AST, inputs: list[_Value]) -> _Value:
        if isinstance(node, ast.Name):
            return self.variables.get(node.id, _LEAF)
        if not inputs or isinstance(node, ast.Attribute):
            return inputs[0] if inputs else _LEAF
        label, ordered = type(node).__name__, len(inputs)
        match node:
            case ast.Call():
                ordered -= len(node.keywords)
            case ast.BinOp():
                label = type(node.op).__name__
                ordered = 0 if isinstance(node.op, ast.Add | ast.Mult) else 2
            case ast.UnaryOp() | ast.Tuple() | ast.List() if all(i is _LEAF for i in inputs):
                return _LEAF  # -1 and (0.9, 0.95) are constants too
            case ast.Dict() | ast.Set() | ast.BoolOp() | ast.Compare():
                ordered = 0
        return self._operation(label, inputs, ordered)

    def _operation(self, label: str, inputs: list[_Value], ordered: int | None = None) -> _Value:
        """Hashes an operation. Order counts for the first `ordered` inputs, or else for all."""
        hashes, sizes = [_LEAF.hashes[0]], [0]
        for level in range(LEVELS):
            parts = [each.hashes[level] for each in inputs]
            if ordered is not None:
                parts[ordered:] = sorted(parts[ordered:])
            text = f"{label} {ordered}:".encode() + b"".join(parts)
            hashes.append(blake2b(text, digest_size=8).digest())
            sizes.append(1 + sum([each.sizes[level] for each in inputs]))
        if sizes[-1] >= MIN_OPERATIONS:
            self.found.add(hashes[-1])
        return _Value(tuple(hashes), tuple(sizes))


def _operands(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, _OPAQUE):
        return []
    if isinstance(node, ast.Attribute):
        return [node.value]
    if isinstance(node, ast.Call):
        return [node.func, *node.args, *(each.value for each in node.keywords)]
    return [c for c in ast.iter_child_nodes(node) if isinstance(c, ast.expr | ast.comprehension)]


def _may_do_nothing(target: ast.expr, source: ast.expr) -> bool:
    """Detects a step that reads only its target and constants, as `x = x * 1` or `x = same(x)`."""
    if not isinstance(target, ast.Name):
        return False
    if not isinstance(source, ast.Call | ast.BinOp):
        return isinstance(source, ast.Name) and source.id == target.id
    roots = []
    for operand in _operands(source):
        while isinstance(operand, ast.Attribute | ast.UnaryOp):
            operand = operand.value if isinstance(operand, ast.Attribute) else operand.operand
        roots.append(operand)
    is_own = [isinstance(root, ast.Name) and root.id == target.id for root in roots]
    is_idle = [own or isinstance(r, ast.Constant) for own, r in zip(is_own, roots, strict=True)]
    if isinstance(source, ast.Call):
        is_idle[0] = isinstance(roots[0], ast.Name)  # whatever is called
    return any(is_own) and all(is_idle)
