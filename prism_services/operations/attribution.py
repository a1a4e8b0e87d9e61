"""Plans the two runs that split a submission's gain between its architecture and its kernels."""

import base64
from typing import Literal

from prism_core.attribution import (
    GATE,
    KERNELS,
    KERNELS_INIT,
    Cell,
    canonical_sha256,
    cell_bundle,
    check_imports,
    kernels_of,
    run_id,
)
from prism_core.errors import Refusal
from prism_core.intake import Bundle, read_zip, write_zip
from prism_core.record import Record
from prism_core.screening.source import Delta
from prism_examples import ROOT, example_bundle, example_files
from prism_resources.deployment import Deployment
from prism_resources.pin import Pin
from prism_services.intake.accept import apply_patch
from prism_services.intake.zone_b import known_submission

DEFAULT_REFERENCE = "transformer-pp"
REFERENCES = {DEFAULT_REFERENCE: "dense", "hybrid-delta": "hybrid"}
NOTE = "Nothing was queued. Each cell is a submission that checks its kernels before training."
SAME_KERNELS = " Both sides have the same kernels, so the whole gain is the architecture's."


class PlannedRun(Record):
    run_id: str
    parent_submission_id: str
    cell: Cell
    entry: str
    canonical_sha256: str
    """Of `files`."""
    files: list[str]
    """Those that the cell's patch adds to the pin or changes."""
    zip_base64: str
    """Ready to run or to submit."""


class Plan(Record):
    parent_submission_id: str
    enqueued: Literal[False] = False
    note: str
    runs: list[PlannedRun]


def plan_attribution(
    deployment: Deployment,
    submission_id: str,
    *,
    reference: str = DEFAULT_REFERENCE,
    submission_zip: bytes | None = None,
    reference_zip: bytes | None = None,
) -> Plan:
    """Returns the two ZIPs. They show the patch, so the caller decides who may have them."""
    with deployment.store.read() as tx:
        submitted = tx.submissions.bundle(known_submission(tx, submission_id).id)
    if reference not in REFERENCES:
        raise Refusal("unknown_reference", f"the reference is one of {', '.join(REFERENCES)}")
    if submission_zip is not None and _unzip(submission_zip).submission_id != submission_id:
        raise Refusal("tree_mismatch", "the ZIP is not the patch that was submitted", status=409)
    baseline = example_bundle(REFERENCES[reference], deployment.pin.pin_id)
    if reference_zip is not None:
        baseline = _unzip(reference_zip)

    theirs = _apply(deployment.pin, submitted, "the submission", code="invalid_cell", status=422)
    ours = _apply(deployment.pin, baseline, "the reference", code="zip", status=400)
    for side, delta in (("submission", theirs), ("reference", ours)):
        if not kernels_of(delta):
            message = f"the {side}'s patch has no package {KERNELS}"
            raise Refusal(f"no_{side}_kernels", message, status=422)
    return Plan(
        parent_submission_id=submission_id,
        note=NOTE + (SAME_KERNELS if kernels_of(theirs) == kernels_of(ours) else ""),
        runs=[
            _plan(deployment.pin, submission_id, "a_sub_k_ref", submitted, theirs, ours),
            _plan(deployment.pin, submission_id, "a_ref_k_sub", baseline, ours, theirs),
        ],
    )


def _plan(
    pin: Pin, parent_id: str, cell: Cell, base: Bundle, own: Delta, donor: Delta
) -> PlannedRun:
    try:
        archive = write_zip(cell_bundle(base, own, donor, _gate_files()))
        bundle = read_zip(archive)  # as the intake will, with its limits
        delta = apply_patch(pin, bundle)
        check_imports(delta, own, donor)
    except Refusal as refusal:
        raise Refusal("invalid_cell", f"cell {cell}: {refusal}", status=422) from None
    canonical = canonical_sha256(delta.files)
    return PlannedRun(
        run_id=run_id(parent_id, cell, canonical),
        parent_submission_id=parent_id,
        cell=cell,
        entry=bundle.entry,
        canonical_sha256=canonical,
        files=sorted(delta.files),
        zip_base64=base64.b64encode(archive).decode(),
    )


def _gate_files() -> dict[str, str]:
    """What is expected is always our own kernels, whatever reference was uploaded."""
    folder = ROOT / "attribution" / GATE
    files = {GATE + path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.py")}
    return {**files, GATE + "expected.py": example_files("dense")[KERNELS_INIT]}


def _unzip(archive: bytes) -> Bundle:
    try:
        return read_zip(archive)
    except Refusal as refusal:
        raise Refusal("zip", str(refusal)) from None


def _apply(pin: Pin, bundle: Bundle, whose: str, *, code: str, status: int) -> Delta:
    try:
        return apply_patch(pin, bundle)
    except Refusal as refusal:
        raise Refusal(code, f"{whose}: {refusal}", status=status) from None
