"""The audit of a submission."""

import dagster as dg

from prism_assets.partitions import submissions
from prism_assets.shared import MaybeResult, PlatformParam
from prism_assets.submissions.assets import score
from prism_services.audit.verification import advance_audit


@dg.asset(partitions_def=submissions, deps=[score], group_name="submissions", output_required=False)
def audit(context: dg.AssetExecutionContext, platform: PlatformParam) -> MaybeResult:
    """The checkpoint and the untrained model, examined on the operator's own compute.

    Each run takes one step and waits for no pod. It materialises once there is a verdict. Only a
    score that would be paid is audited here; `prism audit` takes any.
    """
    latest = advance_audit(platform, context.partition_key)
    if latest is not None and latest.state == "faulted":
        context.log.warning(f"Audit {latest.id} broke: {latest.result['error']}")
    elif latest is not None and latest.state in ("passed", "failed"):
        shown = {name: latest.result[name] for name in ("score_before", "score", "report")}
        yield dg.MaterializeResult(metadata={"passed": latest.state == "passed", **shown})
