import json
import subprocess
import sys

import dagster as dg
import pytest
import yaml

from prism_assets import partitions
from prism_assets.definitions import defs
from prism_assets.runtime.instance import CODE
from tests.conftest import ROOT

# Each asset, with its partitions and its parents.
GRAPH = {
    "automodel_pin": (None, set()),
    "round": (None, set()),
    "eval_pack": (partitions.tiers, {"round"}),
    "anchor_set": (partitions.anchor_versions, set()),
    "submission": (partitions.submissions, {"automodel_pin"}),
    "screening": (partitions.submissions, {"submission"}),
    "pod_run": (partitions.submissions, {"screening"}),
    "checkpoint": (partitions.submissions, {"pod_run", "eval_pack"}),
    "measurement": (partitions.submissions, {"checkpoint"}),
    "run_metrics": (partitions.submissions, {"measurement"}),
    "review": (partitions.submissions, {"run_metrics"}),
    "score": (partitions.submissions, {"review", "anchor_set"}),
    "audit": (partitions.submissions, {"score"}),
    "sealed_text": (None, set()),
    "sealed_loss": (partitions.submissions, {"audit", "score", "sealed_text"}),
    "top_model": (None, {"score"}),
    "rescoring": (partitions.rules, {"run_metrics"}),
    "metagraph": (partitions.epochs, set()),
    "epoch_leaves": (
        partitions.epochs,
        {"metagraph", "score", "audit", "sealed_loss", "rescoring", "champion_rerun"},
    ),
    "leaf_delivery": (partitions.epochs, {"epoch_leaves"}),
    "champion_rerun": (None, {"score"}),
    "analytics": (None, {"score", "leaf_delivery"}),
}


def test_the_definitions_load():
    dg.Definitions.validate_loadable(defs)


def test_assets_partitions_and_edges():
    found = {
        spec.key.to_user_string(): (
            spec.partitions_def,
            {dep.asset_key.to_user_string() for dep in spec.deps},
        )
        for spec in defs.resolve_all_asset_specs()
    }
    assert found == GRAPH


def test_partitions_are_by_submission_epoch_and_tier():
    assert (partitions.submissions.name, partitions.epochs.name) == ("submission", "epoch")
    assert set(partitions.tiers.get_partition_keys()) == {"public_dev", "public", "private"}


def test_everything_has_a_description():
    checks = [spec for asset in defs.assets for spec in asset.check_specs]
    everything = [*defs.resolve_all_asset_specs(), *checks, *defs.jobs, *defs.sensors]
    assert [each for each in everything if not each.description] == []


def test_every_asset_but_rescoring_is_in_a_job_of_a_sensor_that_starts_by_itself():
    driven = {
        key.to_user_string()
        for sensor in defs.sensors
        if sensor.default_status is dg.DefaultSensorStatus.RUNNING
        for job in (sensor.jobs if sensor.has_jobs else ())
        for key in defs.resolve_job_def(job.name).asset_layer.executable_asset_keys
    }
    assert driven == set(GRAPH) - {"rescoring"}


@pytest.mark.slow
def test_workspace_yaml_loads_without_torch_and_touches_no_home(tmp_path):
    script = """
import importlib, json, sys
from dagster._core.workspace.load import location_origins_from_yaml_paths

[location] = location_origins_from_yaml_paths([sys.argv[1]])
defs = importlib.import_module(location.loadable_target_origin.module_name).defs
keys = defs.get_repository_def().asset_graph.get_all_asset_keys()
print(json.dumps([[key.to_user_string() for key in keys], list(sys.modules)]))
"""
    command = [sys.executable, "-c", script, str(ROOT / "workspace.yaml")]
    keys, modules = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert set(keys) == set(GRAPH)
    assert not {"torch", "transformers"} & set(modules)
    assert list(tmp_path.iterdir()) == []


def test_prism_up_serves_the_location_that_workspace_yaml_names():
    [entry] = yaml.safe_load((ROOT / "workspace.yaml").read_text())["load_from"]
    module = entry["python_module"]
    assert "[tool.dg" not in (ROOT / "pyproject.toml").read_text()  # `dagster dev` would prefer it
    assert CODE[1::2] == (module["module_name"], module["location_name"])
