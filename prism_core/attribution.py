"""Builds the runs that tell whether a submission's gain is due to its architecture or kernels.

Each run is a *cell*: the submission's architecture with the reference's kernels, or the reverse. A
gate in front of the entry checks that the swapped kernels compute what is expected of them.

A cell takes the other side's `requirements.txt` only if it has no dependency file itself, and never
the other side's `pyproject.toml`. A speed-up kept outside the kernels' package is credited to the
architecture. The gate misses errors that show only on real activations, on strided tensors, at
other head sizes or on very long texts, and it does not check the submission's own run.
"""

import ast
import hashlib
from collections.abc import Iterator, Mapping
from typing import Literal

from prism_core.errors import Refusal
from prism_core.intake import Bundle, new_files_patch, parse_patch
from prism_core.intake.entry import module_names
from prism_core.screening.source import Delta, dotted_name, imported_module, parse_all

Cell = Literal["a_sub_k_ref", "a_ref_k_sub"]

KERNELS = "nemo_automodel/components/models/reference/kernels/"
KERNELS_INIT = KERNELS + "__init__.py"
KERNEL_NAMES = ("sliding_window_attention", "swiglu")
GATE = "nemo_automodel/components/models/attribution/"
ENTRY = GATE + "entry.py"
REQUIREMENTS = "requirements.txt"

_ENTRY_SOURCE = '''"""An attribution cell: the kernel gate, then the architecture's entry."""

import functools
import importlib

from nemo_automodel.components.models.attribution import expected
from nemo_automodel.components.models.attribution.gate import check_kernels
from nemo_automodel.components.models.reference import kernels

architecture = importlib.import_module({module!r})
train = architecture.train
check_once = functools.cache(check_kernels)


def build_model(ctx):
    if "train_stream" in ctx:
        check_once(kernels, expected, seq_len=ctx["seq_len"], device=ctx["device"])
    return architecture.build_model(ctx)


def __getattr__(name):
    return getattr(architecture, name)
'''


def kernels_of(delta: Delta) -> dict[str, bytes]:
    """Returns the files of the patch's kernels package, or nothing if it has no such package."""
    if KERNELS_INIT not in delta.files:
        return {}
    return {path: content for path, content in delta.files.items() if path.startswith(KERNELS)}


def cell_bundle(base: Bundle, own: Delta, donor: Delta, gate: Mapping[str, str]) -> Bundle:
    """Returns `base` with the donor's kernels and the gate. `own` is the delta of `base`."""
    if any(path.startswith(GATE) for path in own.files):
        raise Refusal("patch", f"the patch has files under {GATE}, where the gate goes")
    added = kernels_of(donor)
    has_dependencies = own.files.keys() & {REQUIREMENTS, "pyproject.toml"}
    if REQUIREMENTS in donor.files.keys() - donor.before.keys() and not has_dependencies:
        added[REQUIREMENTS] = donor.files[REQUIREMENTS]  # the kernels may need what it installs
    texts = {path: _text(path, content) for path, content in added.items()}
    entry = _ENTRY_SOURCE.format(module=dotted_name(base.entry))
    kept = (each.text for each in parse_patch(base.patch) if not each.path.startswith(KERNELS))
    manifest = f'entry = "{ENTRY}"\n'
    if base.model_config is not None:
        manifest += f'model_config = "{base.model_config}"\n'
    patch = new_files_patch({**texts, **gate, ENTRY: entry}) + "".join(kept).encode()
    return Bundle(base.pin_id, patch, manifest)


def check_imports(cell: Delta, *sides: Delta) -> None:
    """Refuse what would fail on a pod: an import of a kernel or a file that the swap left behind.

    The source is parsed and never run, so names that are reached in other ways go unseen.
    """
    added = {path for side in sides for path in side.files.keys() - side.before.keys()}
    lost = {dotted_name(path) for path in added - cell.files.keys() if path.endswith(".py")}
    offered = {dotted_name(path).rpartition(".")[2] for path in kernels_of(cell)}
    wanted = dict.fromkeys(KERNEL_NAMES, "the gate")
    for path, tree in parse_all(cell.files):
        if path == KERNELS_INIT:
            offered |= module_names(tree)
        for module, name in _imports(path, tree):
            if missing := lost & {module, f"{module}.{name}"}:
                raise Refusal("patch", f"{path} imports {min(missing)}, which the swap leaves out")
            if module == dotted_name(KERNELS_INIT) and name not in ("", "*"):
                wanted[name] = path
    if "*" not in offered and (absent := sorted(wanted.keys() - offered)):
        message = f"{wanted[absent[0]]} needs `{absent[0]}`, which the swapped kernels lack"
        raise Refusal("patch", message)


def canonical_sha256(files: Mapping[str, bytes]) -> str:
    parts = (path.encode() + b"\0" + files[path] + b"\xff" for path in sorted(files))
    return hashlib.sha256(b"".join(parts)).hexdigest()


def run_id(parent_id: str, cell: Cell, canonical: str) -> str:
    basis = "\0".join(("prism-attribution-v1", parent_id, cell, canonical))
    return "attr_" + hashlib.sha256(basis.encode()).hexdigest()[:16]


def _imports(path: str, tree: ast.Module) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = imported_module(path, node)
            yield from ((module, alias.name) for alias in node.names)


def _text(path: str, content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise Refusal("patch", f"{path} is not UTF-8 text") from None
