import json
import os
import subprocess
import sys

import pytest


@pytest.fixture
def prism(tmp_path):
    """Runs the real command on a fresh home. With `--json` it returns the document."""

    def run(*arguments, fails=False, **variables):
        done = subprocess.run(
            [sys.executable, "-P", "-m", "prism_cli", *map(str, arguments)],
            env={
                **os.environ,
                "PRISM_HOME": str(tmp_path / "home"),
                "PRISM_JAIL_THREADS": "1",
                **variables,
            },
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert (done.returncode != 0) == fails, done.stderr + done.stdout
        if "--json" in arguments and done.stdout:
            return json.loads(done.stdout)
        return done.stderr if fails else done.stdout

    return run
