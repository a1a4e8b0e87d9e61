import os
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

hypothesis_settings.register_profile("prism", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("prism")

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("PRISM_TEST_DATA", ROOT.parent / "shared")).resolve()


def skip_outside_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI may not skip this test: {reason}")
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party rows and reference scores, which the repository cannot hold."""
    if not (SHARED / "data").is_dir():
        skip_outside_ci(f"needs third-party data in {SHARED}; set PRISM_TEST_DATA")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def no_operator_settings():
    """Keep the settings of a real deployment, and so its services, out of every test."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("PRISM_", "BASE_", "DAGSTER_")):
                patch.delenv(name)
        yield
