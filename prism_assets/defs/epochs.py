"""An epoch's assets, from its participants to its delivered leaves, with one partition an epoch.

Materialising a closed epoch again shows it and changes nothing.
"""

import dataclasses
import functools

import dagster as dg

from prism_assets import partitions
from prism_assets.attempts import Attempts, sensor, sensor_result
from prism_assets.defs.audits import audit, champion_rerun, sealed_loss
from prism_assets.defs.rescoring import rescoring
from prism_assets.defs.submissions import score
from prism_assets.display import MaybeResult, check_specs, checked, is_backfill, table, with_checks
from prism_assets.partitions import all_partitions
from prism_assets.resources import ChainParam, DeploymentParam, GatewayParam
from prism_core.emission.credit import leaf_value
from prism_core.errors import OperatorFault
from prism_core.hotkeys import to_ss58
from prism_core.leaves import verify_leaf
from prism_core.metagraph import BURN_UID, Metagraph
from prism_core.outcome import describe
from prism_core.ranking import score_key
from prism_core.submission import Json
from prism_resources.store import Store
from prism_services.emission.leaves import compose_leaves, deliver_leaves, due_epoch
from prism_services.foundations.rounds import observe_chain, polled_epoch

POOL, LEAF_CHECK = "emitter", "one_valid_leaf_per_hotkey"
LEAF_CHECKS = {LEAF_CHECK: "The leaves are those of the expected set, signed by the present key."}
WRONG_KEY = (
    "If the signing key has been changed since, these leaves stand as they were signed. If not, "
    "check BASE_CHALLENGE_SK_FILE against the key that the gateway has for this challenge."
)

epoch_asset = functools.partial(
    dg.asset, group_name="epochs", partitions_def=partitions.epochs, output_required=False
)


def _nothing(context: dg.AssetExecutionContext, why: str) -> MaybeResult:
    context.log.info(why)
    if is_backfill(context) and context.selected_asset_keys:
        yield dg.MaterializeResult(metadata={"outcome": why})


@epoch_asset()
def metagraph(
    context: dg.AssetExecutionContext, deployment: DeploymentParam, chain: ChainParam
) -> MaybeResult:
    """The hotkeys that were registered when the epoch began. Each is owed exactly one leaf.

    A new epoch is read from the chain here. That reopens the slots of hotkeys that have left, and
    opens the next round if one is due.
    """
    number = int(context.partition_key)
    if (found := _stored_metagraph(deployment.store, number)) is None:
        observe_chain(deployment, chain)
        found = _stored_metagraph(deployment.store, number)
    if found is None:
        yield from _nothing(context, f"Epoch {number} was not seen while it lasted.")
        return
    members = sorted((uid, to_ss58(hotkey)) for hotkey, uid in found.uids.items())
    listed = table(("uid", "hotkey"), members)
    shown: Json = {"block": found.block, "hotkeys": len(members), "members": listed}
    yield dg.MaterializeResult(metadata=shown)


def _stored_metagraph(store: Store, number: int) -> Metagraph | None:
    with store.read() as tx:
        epoch = tx.epochs.find(number)
    return epoch.metagraph if epoch else None


@dg.multi_asset(
    specs=[
        dg.AssetSpec(
            "epoch_leaves",
            description="The signed leaves: who is paid under PRISM_EMISSION_MODE. "
            "A score carries until it is beaten.",
            deps=[
                metagraph,
                champion_rerun,
                *map(all_partitions, (score, audit, sealed_loss, rescoring)),
            ],
            group_name="epochs",
            partitions_def=partitions.epochs,
            skippable=True,
        )
    ],
    check_specs=check_specs("epoch_leaves", partitions.epochs, LEAF_CHECKS),
    can_subset=True,
    pool=POOL,
)
def epoch_leaves(context: dg.AssetExecutionContext, deployment: DeploymentParam) -> MaybeResult:
    number = int(context.partition_key)
    leaves = compose_leaves(deployment, number, warn=context.log.warning)
    if not leaves or (expected := _stored_metagraph(deployment.store, number)) is None:
        yield from _nothing(context, f"Epoch {number} has no leaves.")
        return
    signed = [leaf.hotkey for leaf in leaves if verify_leaf(deployment.signing_key.hotkey, leaf)]
    leaves.sort(key=lambda leaf: score_key(leaf_value(leaf.outcome), leaf.hotkey))
    paid = ((to_ss58(leaf.hotkey), value) for leaf in leaves if (value := leaf_value(leaf.outcome)))
    rows = ((to_ss58(leaf.hotkey), describe(leaf.outcome), leaf.signature.hex()) for leaf in leaves)
    shown = {
        "leaves": len(leaves),
        "paid": table(("hotkey", "score"), paid),
        "all leaves": table(("hotkey", "outcome", "signature"), rows),
    }
    is_complete = signed == sorted(expected.uids)
    yield from with_checks(context, shown, [checked(LEAF_CHECK, is_complete, advice=WRONG_KEY)])


@epoch_asset(deps=[epoch_leaves], pool=POOL)
def leaf_delivery(
    context: dg.AssetExecutionContext, deployment: DeploymentParam, gateway: GatewayParam
) -> MaybeResult:
    """The whole set, posted to the gateway if there is one, and sealed into a root and weights."""
    epoch = deliver_leaves(deployment, gateway, int(context.partition_key))
    if epoch is None or epoch.seal is None:
        yield from _nothing(context, f"Epoch {context.partition_key} has no leaves to deliver.")
        return
    yield dg.MaterializeResult(
        metadata={
            "revision": epoch.delivered_revision,
            "merkle_root": epoch.seal.merkle_root,
            "weights": table(("uid", "share"), sorted(epoch.seal.weights.items())),
            "burned": epoch.seal.weights.get(BURN_UID, 0.0),
            **({"standing": epoch.standing.note} if epoch.standing else {}),
        }
    )


emit_job = dg.define_asset_job(
    "emit_epoch",
    [metagraph, epoch_leaves, leaf_delivery],
    tags={"dagster/priority": 3},  # an epoch that ends unemitted stays so
    description="Read an epoch's participants, then sign and deliver its leaves.",
)


@sensor(jobs=[emit_job], minimum_interval_seconds=1)
def epochs(
    context: dg.SensorEvaluationContext, deployment: DeploymentParam, chain: ChainParam
) -> dg.SensorResult:
    """Emits each new epoch, and emits it again when a score arrives before it ends."""
    due = due_epoch(deployment.store)
    try:
        tip = polled_epoch(deployment, chain)
    except OperatorFault as fault:
        if due is None:
            raise
        context.log.warning(f"The stored epoch goes out without the chain: {fault}")
        tip = None
    revisions = {}
    if due is not None and (due.awaits_delivery or due.number >= (tip or 0)):
        revisions[due.number] = due.delivered_revision
    if tip is not None and _stored_metagraph(deployment.store, tip) is None:
        revisions[tip] = 0
    if not revisions:
        return dg.SensorResult(skip_reason="The newest epoch is delivered, and no score is due.")
    # An epoch that ends during a pause gets no leaves, so the pauses stay a small part of one.
    settings, requests = deployment.settings, []
    pause_s = 60 if settings.chain_endpoint else min(60, settings.dev_epoch_seconds / 12)
    for number, revision in revisions.items():
        attempts = Attempts.of(context.instance, f"epoch/{number}/{revision}")
        attempts = dataclasses.replace(attempts, longest_pause_s=pause_s)
        requests.append(attempts.next_request(emit_job.name, str(number)))
    return sensor_result(requests, adding_to=partitions.epochs)


defs = dg.Definitions([metagraph, epoch_leaves, leaf_delivery], jobs=[emit_job], sensors=[epochs])
