import dagster as dg

from prism_assets.defs.foundations import anchor_set, rounds
from prism_services.scoring.anchors import activate, preregister, published_set
from tests.support.references import add_set, alter_sets


def test_every_version_gets_a_partition_and_only_the_one_in_use_a_run(platform):
    def tick():
        with dg.build_sensor_context(instance=instance) as context:
            result = rounds(context, deployment=platform)
        for added in result.dynamic_partitions_requests:
            instance.add_dynamic_partitions(added.partitions_def_name, added.partition_keys)
        return [r.partition_key for r in result.run_requests if r.job_name == "show_anchors"]

    with dg.instance_for_test() as instance:
        assert tick() == ["v3"]
        preregister(platform.store, add_set(platform))
        activate(platform.store, 4)
        assert tick() == ["v4"]
        assert instance.get_dynamic_partitions("anchor_version") == [f"v{n}" for n in range(5)]


def test_it_shows_the_commitment_and_its_check_fails_once_the_bytes_change(platform):
    def materialise():
        return list(anchor_set(dg.build_asset_context(partition_key="v4"), deployment=platform))

    preregister(platform.store, add_set(platform))
    (intact, frozen), published = materialise(), published_set(platform, 4)
    assert intact.metadata["prereg_hash"] == published.prereg_hash
    assert intact.metadata["status"] == "preregistered" and intact.metadata["preregistered_at"]
    assert frozen.passed
    alter_sets(platform, content=f"{published.text} ".encode())
    assert not materialise()[1].passed
