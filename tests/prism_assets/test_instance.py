"""The dagster.yaml that each start writes."""

import dagster as dg
import pytest
import yaml

from prism_assets.runtime.instance import Instance
from prism_core.errors import PrismError

pytestmark = pytest.mark.slow


def test_it_is_written_at_each_start_with_the_operators_overrides(platform):
    path = platform.home.dagster / "dagster.yaml"
    path.parent.mkdir()
    path.write_text(by_hand := "run_launcher: {module: prism_assets.launcher, class: Gone}\n")
    for limit in (3, 5):
        overrides = {"concurrency": {"runs": {"max_concurrent_runs": limit}}}
        platform.home.dagster_overrides.write_text(yaml.safe_dump(overrides), encoding="utf-8-sig")
        with Instance(platform), dg.DagsterInstance.from_config(str(path.parent)) as instance:
            config = instance.get_concurrency_config()
            assert config.run_queue_config.max_concurrent_runs == limit
            assert (
                config.pool_config.default_pool_limit,
                config.pool_config.pool_granularity.value,
            ) == (1, "run")
            assert type(instance.run_launcher).__name__ == "ForkingLauncher"
    assert path.with_name("dagster.yaml.replaced").read_text() == by_hand


@pytest.mark.parametrize("text", ["a: [", "- a list", "telemetry: {enabled: 7}", "no_such: 1"])
def test_a_bad_override_is_named_and_the_home_is_left_free(platform, text):
    platform.home.dagster_overrides.write_text(text)
    with pytest.raises(PrismError, match=r"overrides\.dagster\.yaml"), Instance(platform):
        pass
    platform.home.dagster_overrides.write_text("# nothing yet\n")
    with Instance(platform):
        pass
