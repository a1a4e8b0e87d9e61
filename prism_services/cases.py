"""Gathers what a reviewer is shown."""

from collections.abc import Sequence

from prism_core.review import Case, Neighbour
from prism_core.screening.copy_gate import Match
from prism_core.screening.source import Delta
from prism_core.submission import Submission
from prism_resources.platform import Platform
from prism_services.copies import common_files, nearest


def matches_of(platform: Platform, submission: Submission, delta: Delta) -> list[Match]:
    if not platform.settings.source_screens:
        return []
    return nearest(
        platform,
        delta,
        hotkey=submission.miner_hotkey,
        coldkey=submission.miner_coldkey,
        before_ms=submission.created_at_ms,
    )


def case_of(
    platform: Platform, submission: Submission, matches: Sequence[Match], delta: Delta | None = None
) -> Case:
    """`delta` spares applying the patch again, where the caller has done so."""
    with platform.store.read() as tx:
        bundle = tx.submissions.bundle(submission.id)
        rivals = [(match, tx.submissions.bundle(match.submission_id)) for match in matches]
    published = set(common_files().values())
    neighbours = [
        Neighbour(
            id=f"subm:{match.submission_id}",
            similarity_bps=match.similarity_bps,
            files={
                path: source
                for path, source in platform.pin.check(theirs).files.items()
                if source not in published
            },
        )
        for match, theirs in rivals
    ]
    delta = delta or platform.pin.check(bundle)
    return Case(submission_id=submission.id, delta=delta, patch=bundle.patch, neighbours=neighbours)
