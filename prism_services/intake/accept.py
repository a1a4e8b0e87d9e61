"""Takes a submission in. A refusal spends nothing: no slot, no row and no key is stored."""

import contextlib
from dataclasses import dataclass
from typing import Literal

from prism_core.errors import OperatorFault, Refusal
from prism_core.intake import Bundle
from prism_core.intake.archive import holds_only_a_bundle
from prism_core.lifecycle import Status
from prism_core.metagraph import Participant
from prism_core.payer import Payer
from prism_core.screening.code_not_data import check_code_not_data
from prism_core.screening.source import Delta
from prism_core.submission import Submission
from prism_resources.chain import Chain
from prism_resources.clock import now_ms
from prism_resources.deployment import Deployment
from prism_resources.pin import Pin
from prism_services.foundations.rounds import known_metagraph
from prism_services.intake.payers import usable_payer
from prism_services.intake.slots import Caller, check_return, check_slot, check_tries, queue_again
from prism_services.intake.tokenizer_check import check_tokenizer


@dataclass(frozen=True)
class Accepted:
    submission_id: str
    status: Literal["accepted", "already-queued", "queued"]


def accept(
    deployment: Deployment,
    chain: Chain,
    bundle: Bundle,
    *,
    hotkey: str,
    label: str | None,
    payer: Payer | None = None,
    by: Caller = "signer",
    archive: bytes | None = None,
) -> Accepted:
    """Queues a patch. Raises Refusal, or OperatorFault if the pin, store or vault is at fault.

    `archive` is the ZIP that the bundle came in. It will be published, so it is kept only if it
    holds nothing but the bundle.
    """
    with deployment.store.read() as tx:
        known = tx.submissions.find(bundle.submission_id)
    if known is not None and (answer := _answer_known(known, hotkey)):
        return answer

    # Applying a patch can take seconds, so it is done only for someone who may submit.
    member, epoch = member_of(deployment, chain, hotkey)
    with deployment.store.read() as tx:
        if tx.submissions.find(bundle.submission_id) is None:
            check_slot(tx, hotkey)
            check_tries(tx, member.coldkey or hotkey)
    apply_patch(deployment.pin, bundle)
    kept = archive if archive and holds_only_a_bundle(archive) else None
    with contextlib.ExitStack() as on_failure:
        with deployment.store.write() as tx:
            known = tx.submissions.find(bundle.submission_id)  # again, now that none else can write
            if known is None:
                check_slot(tx, hotkey)
                check_tries(tx, member.coldkey or hotkey)
                payer = usable_payer(deployment.settings, payer)
                row = _new_row(deployment, bundle, member, label=label, epoch=epoch)
                tx.submissions.add(row, bundle)
            elif answer := _answer_known(known, hotkey):
                return answer
            else:
                payer = check_return(deployment, tx, known, by=by, payer=payer)
                # The id leaves prism.toml out, so a miner who mended only that sends the same id.
                tx.submissions.set_prism_toml(known.id, bundle.prism_toml)
                queue_again(tx, known)
            tx.submissions.set_archive(bundle.submission_id, kept)
            tx.slots.claim(hotkey, bundle.submission_id)
            if payer is not None:  # last, but before the commit: no row is seen without its key
                deployment.vault.put(bundle.submission_id, payer)
                if known is None:
                    on_failure.callback(deployment.vault.delete, bundle.submission_id)
        on_failure.pop_all()
    return Accepted(bundle.submission_id, "accepted" if known is None else "queued")


def apply_patch(pin: Pin, bundle: Bundle) -> Delta:
    """Returns what the patch changes in the pin. Raises Refusal if it cannot be used."""
    try:
        delta = pin.check(bundle)
    except OperatorFault as fault:
        raise OperatorFault(str(fault), code="pin") from fault
    check_code_not_data(bundle, delta)
    check_tokenizer(delta)
    return delta


def member_of(deployment: Deployment, chain: Chain, hotkey: str) -> tuple[Participant, int]:
    """Returns the hotkey's place on the subnet, and the epoch as of which that is known."""
    metagraph = known_metagraph(deployment, chain)
    member = next((each for each in metagraph.participants if each.hotkey == hotkey), None)
    member = member or chain.welcome(hotkey)
    if member is None:
        message = (
            f"hotkey {hotkey} is not registered on the subnet as of epoch {metagraph.epoch}; "
            "register it, or if you just have, try again in the next epoch"
        )
        raise Refusal("hotkey_not_in_metagraph", message, status=403)
    return member, metagraph.epoch


def _answer_known(known: Submission, hotkey: str) -> Accepted | None:
    """Answers a patch that was sent before. Returns None if it failed, and so may be queued."""
    if known.miner_hotkey != hotkey:
        message = "another hotkey has already submitted this exact patch"
        raise Refusal("duplicate_submission", message, status=409)
    return None if known.status is Status.FAILED else Accepted(known.id, "already-queued")


def _new_row(
    deployment: Deployment, bundle: Bundle, member: Participant, *, label: str | None, epoch: int
) -> Submission:
    return Submission(
        id=bundle.submission_id,
        miner_hotkey=member.hotkey,
        miner_coldkey=member.coldkey,
        label=label,
        epoch=epoch,
        profile=deployment.settings.profile,
        recipe=deployment.recipe.version,
        competition_id=deployment.recipe.competition_id,
        created_at_ms=now_ms(),
        updated_at_ms=now_ms(),
    )
