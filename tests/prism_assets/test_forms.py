"""The jobs that an operator launches by hand."""

import pytest

from prism_assets.definitions import defs
from prism_assets.resources import resources_of
from prism_assets.runtime.instance import QUIET
from prism_core.hotkeys import to_ss58
from prism_core.lifecycle import TRAIN_SCRIPT, SlotState, Status
from prism_services.runs.steps import fail
from tests.support.pipeline import row, slot, submit
from tests.support.toys import toy

pytestmark = pytest.mark.slow


def launch(platform, job, **form):
    """Returns why it failed, or None."""
    definition = defs.resolve_job_def(job)
    [op] = definition.graph.node_names()
    result = definition.execute_in_process(
        {**QUIET, "ops": {op: {"config": form}}},
        resources=resources_of(platform),
        raise_on_error=False,
    )
    return None if result.success else result.failure_data_for_node(op).error.message


def test_each_form_acts_or_says_why_not(platform):
    entry = submit(platform, toy())
    assert "this one is queued" in launch(platform, "retry_submission", submission_id=entry)
    assert "no measured score" in launch(platform, "request_an_audit", submission_id=entry)
    with platform.store.write() as tx:
        fail(tx, tx.submissions.get(entry), TRAIN_SCRIPT, "it crashed")
    assert launch(platform, "retry_submission", submission_id=f" {entry}\n") is None
    assert row(platform, entry).status is Status.QUEUED
    assert slot(platform, entry).state is SlotState.REGISTERED
    assert launch(platform, "reset_slot", hotkey=to_ss58(row(platform, entry).miner_hotkey)) is None
    assert slot(platform, entry).state is SlotState.OPEN
    assert "holds no slot" in launch(
        platform, "reset_slot", hotkey=row(platform, entry).miner_hotkey
    )
