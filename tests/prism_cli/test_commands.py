import subprocess
import sys

import pytest

from prism_core.intake import read_zip

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        (["demo", "--corpus", "absent.parquet"], {}, "absent.parquet cannot be read"),
        (["demo", "--benchmarks", "."], {}, "no source file"),
        (["demo"], {"PRISM_PROFILE": "live"}, "dev profile only"),
        (["api"], {"PRISM_PROFILE": "live"}, "PRISM_AUTOMODEL_PIN_DIR"),
        (["sql", "select 1"], {"PRISM_MAX_PODS": "many"}, "PRISM_MAX_PODS"),
        (["sql", "select nothing from scores"], {}, "nothing"),
        (["eval", "hf:x", "--pack", "."], {}, "not a pack"),
        (["pack", "build", "--tier", "public_dev", "--rows", "401", "--out", "p"], {}, "400"),
    ],
)
def test_a_mistake_gets_one_message_that_names_the_cause(prism, arguments, variables, cause):
    assert cause in prism(*arguments, fails=True, **variables)


def test_an_empty_lake_can_be_queried(prism):
    query = "select count(*) n, sum(1.5) total, 'nan'::double odd from leaves"
    assert prism("sql", query, "--json") == [{"n": 0, "total": None, "odd": "NaN"}]


def test_an_example_is_packed_so_that_the_intake_takes_it(prism, platform, tmp_path):
    prism("example", "hybrid", "--out", "hybrid.zip")
    bundle = read_zip((tmp_path / "hybrid.zip").read_bytes())
    assert bundle.entry in platform.pin.check(bundle).files


def test_the_command_starts_without_any_extra():
    code = "import sys, prism_cli.main; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"torch", "dagster", "sqlalchemy", "numpy", "fastapi"} & set(loaded.stdout.split())
