import json

import pytest

from harness.protocol import message
from prism_resources.evidence import BadEvidence
from prism_services.evidence.replay import read_harvest
from tests.fuzz.stored_run import documents


def test_a_strangers_document_past_a_pods_limit_is_refused_by_name(tmp_path, monkeypatch):
    for name, document in documents().items():
        (tmp_path / name).write_text(json.dumps(document))
    assert read_harvest(tmp_path).has_run
    monkeypatch.setattr(message, "MAX_MARKS", 10)
    with pytest.raises(BadEvidence, match=r"checkpoint\.index\.json is not in its format"):
        read_harvest(tmp_path)
