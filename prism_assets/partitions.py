"""What the assets are partitioned by. Sensors add the keys of all but the tiers."""

from typing import get_args

import dagster as dg

from eval_packs import Tier

submissions = dg.DynamicPartitionsDefinition(name="submission")
epochs = dg.DynamicPartitionsDefinition(name="epoch")
anchor_versions = dg.DynamicPartitionsDefinition(name="anchor_version")
rules = dg.DynamicPartitionsDefinition(name="rule")
tiers = dg.StaticPartitionsDefinition(list(get_args(Tier)))


def all_partitions(asset: dg.AssetsDefinition) -> dg.AssetDep:
    """Returns a dependency on every partition of an asset."""
    return dg.AssetDep(asset, partition_mapping=dg.AllPartitionMapping())
