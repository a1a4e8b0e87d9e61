"""Moves a store over to the terms that the settings give. It is `prism switch`.

Runs made under other terms do not compare with new ones. So where the recipe or the tier changes,
every score becomes a claim, which is trained again under the new terms if it could be paid, and its
miner's slot opens. Where the network changes, the old one's epochs and records go into a file.
"""

import json
from collections.abc import Iterator

from prism_core.lifecycle import SlotState
from prism_core.metagraph import Metagraph
from prism_core.submission import Json
from prism_resources.chain import Chain
from prism_resources.deployment import Deployment
from prism_resources.files import write_file
from prism_resources.store import Transaction
from prism_services.audit.queue import show_waits
from prism_services.audit.sealed_loss import change_text_if_ready
from prism_services.foundations.rounds import open_round
from prism_services.foundations.terms import NETWORK, differences, stored_terms, terms_of
from prism_services.runs.driver import Progress
from prism_services.scoring.rescore import apply_rescoring, plan_rescoring
from prism_services.scoring.score import score_again


def switch(
    deployment: Deployment,
    chain: Chain,
    *,
    dry_run: bool = False,
    progress: Progress = lambda _: None,
) -> list[str]:
    """Returns a sentence for each thing that changes. With `dry_run`, nothing is changed."""
    ours, metagraph = terms_of(deployment), chain.metagraph()
    with deployment.store.write() as tx:
        told = list(_move(deployment, tx, ours, metagraph, dry_run=dry_run))
        terms = tx.terms.get()
    plan = plan_rescoring(deployment, progress=progress)
    if terms and terms.rule != plan.rule.name:
        told.append(f"The rule is {plan.rule.name}, and was {terms.rule}: scores are made again.")
        if not dry_run:
            apply_rescoring(deployment, plan)
    if not dry_run:
        show_waits(deployment)
    return told


def _move(
    deployment: Deployment,
    tx: Transaction,
    ours: Json,
    metagraph: Metagraph,
    *,
    dry_run: bool,
) -> Iterator[str]:
    terms, newest = stored_terms(deployment, tx, ours), tx.epochs.newest()
    changed = differences(terms.document, ours)
    yield from (f"The term {text}." for text in changed.values())
    # Another node of the same chain has the same epochs, so a new `chain` alone keeps them.
    if newest and (metagraph.epoch < newest.number or changed.keys() & {"profile", "netuid"}):
        path = deployment.home.former_epochs(newest.observed_at_ms)
        yield f"The epochs and leaves up to epoch {newest.number} move to {path}."
        if not dry_run:
            rows = json.dumps(tx.epochs.take_out_all(), default=lambda data: bytes(data).hex())
            write_file(path, rows.encode())
            open_round(deployment.settings, tx, metagraph.epoch)
    if changed.keys() <= {*NETWORK} - {"profile"}:
        if not dry_run:
            tx.terms.amend(document=ours)
        return
    scored = tx.submissions.scored(terms.document["profile"], terms.document["competition_id"])
    yield f"{len(scored)} score(s) become claims, and their miners' slots open."
    if dry_run:
        return
    tx.terms.adopt(ours, terms.rule)
    for row in tx.submissions.newest():
        if row.is_verified:
            score_again(tx, row.id, sealed_loss=None, verified=False, audited=False)
    for row in scored:
        tx.slots.settle(row.id, SlotState.OPEN)
    change_text_if_ready(deployment.settings, tx)
