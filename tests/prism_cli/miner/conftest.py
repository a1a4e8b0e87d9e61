import json
import sys
from types import SimpleNamespace

import pytest

from prism_cli.main import main
from prism_cli.miner.keys import PAYER_HEADERS
from prism_core.intake import write_zip
from tests.conftest import QUICK
from tests.support.toys import toy


@pytest.fixture
def miner(tmp_path, monkeypatch, capsys):
    """Runs `prism miner` in this process, with no wallet, key or git identity of the user's."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for variables in PAYER_HEADERS.values():
        for name in variables:
            monkeypatch.delenv(name, raising=False)

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["prism", "miner", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert bool(ended.value.code) == fails, out + err
        document = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(out=out, err=err, json=document)

    return run


@pytest.fixture
def zipped(tmp_path):
    def write(*changes, **files):
        (path := tmp_path / "toy.zip").write_bytes(write_zip(toy(*changes, **files)))
        return path

    return write


@pytest.fixture
def quick(miner, monkeypatch, dev_corpus, tmp_path_factory):
    home = tmp_path_factory.getbasetemp() / "kit-home"  # shared, to fit one tokenizer
    settings = {**QUICK, "source_screens": True, "dataset_path": dev_corpus, "home": home}
    for name, value in settings.items():
        monkeypatch.setenv(f"PRISM_{name.upper()}", str(value))
    return home
