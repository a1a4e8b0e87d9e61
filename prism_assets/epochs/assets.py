"""One partition an epoch. Materialising a closed epoch again shows it and changes nothing."""

import dagster as dg

from prism_assets.display import table
from prism_assets.partitions import epochs
from prism_assets.shared import MaybeResult, PlatformParam, Result, checked, nothing_to_check
from prism_assets.submissions.assets import score
from prism_core.hotkeys import to_ss58
from prism_core.leaves import verify_leaf
from prism_core.metagraph import BURN_UID
from prism_core.outcome import Score
from prism_services.audit.champion_rerun import advance_rerun
from prism_services.emission.leaves import compose_leaves, deliver_leaves
from prism_services.foundations.rounds import stored_metagraph

WRONG_KEY = (
    "If the signing key has been changed since, these leaves stand as they were signed. If not, "
    "check BASE_CHALLENGE_SK_FILE against the key that the gateway has for this challenge."
)


@dg.asset(group_name="epochs", partitions_def=epochs)
def metagraph(context: dg.AssetExecutionContext, platform: PlatformParam) -> Result:
    """The hotkeys that were registered when the epoch began. Each is owed exactly one leaf."""
    found = stored_metagraph(platform, int(context.partition_key))
    return dg.MaterializeResult(
        metadata={
            "block": found.block,
            "hotkeys": len(found.participants),
            "members": table(
                ("uid", "hotkey"), sorted((uid, to_ss58(key)) for key, uid in found.uids.items())
            ),
        }
    )


@dg.asset(
    group_name="epochs",
    partitions_def=epochs,
    deps=[metagraph, dg.AssetDep(score, partition_mapping=dg.AllPartitionMapping())],
    output_required=False,
    check_specs=[
        dg.AssetCheckSpec(
            "one_valid_leaf_per_hotkey",
            asset="epoch_leaves",
            description="The leaves are those of the expected set, signed by the present key.",
        )
    ],
)
def epoch_leaves(context: dg.AssetExecutionContext, platform: PlatformParam) -> MaybeResult:
    """The signed leaves: who is paid under PRISM_EMISSION_MODE. A score carries until beaten."""
    epoch = int(context.partition_key)
    if leaves := compose_leaves(platform, epoch, warn=context.log.warning):
        paid = {
            to_ss58(leaf.hotkey): leaf.outcome.value
            for leaf in leaves
            if isinstance(leaf.outcome, Score) and leaf.outcome.value
        }
        signed = [leaf.hotkey for leaf in leaves if verify_leaf(platform.signing_key.hotkey, leaf)]
        complete = signed == sorted(stored_metagraph(platform, epoch).uids)
        yield dg.MaterializeResult(
            metadata={"leaves": len(leaves), "paid": table(("hotkey", "score"), paid.items())},
            check_results=[checked("one_valid_leaf_per_hotkey", complete, advice=WRONG_KEY)],
        )
    else:
        yield nothing_to_check("one_valid_leaf_per_hotkey", f"Epoch {epoch} has no leaves.")


@dg.asset(group_name="epochs", partitions_def=epochs, deps=[epoch_leaves], output_required=False)
def leaf_delivery(context: dg.AssetExecutionContext, platform: PlatformParam) -> MaybeResult:
    """The whole set, posted to the gateway if there is one, and sealed into a root and weights."""
    epoch = deliver_leaves(platform, int(context.partition_key))
    if epoch and epoch.seal:
        yield dg.MaterializeResult(
            metadata={
                "revision": epoch.delivered_revision,
                "merkle_root": epoch.seal.merkle_root,
                "weights": table(("uid", "share"), sorted(epoch.seal.weights.items())),
                "burned": epoch.seal.weights.get(BURN_UID, 0.0),
                **({"standing": epoch.standing.note} if epoch.standing else {}),
            }
        )


@dg.asset(group_name="epochs", deps=[epoch_leaves], output_required=False)
def champion_rerun(platform: PlatformParam) -> MaybeResult:
    """Under `sig`, the champion's kept checkpoint on a new slice. The next epoch weighs it."""
    if rerun := advance_rerun(platform):
        fields = ("submission_id", "round", "state", "verdict")
        yield dg.MaterializeResult(metadata={name: getattr(rerun, name) for name in fields})
