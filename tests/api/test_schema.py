"""Requests made up from the OpenAPI document. For a longer hunt, set API_EXAMPLES=200."""

import json
import os
import re

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from prism_core.lifecycle import Status
from prism_services.audit.sealed_text import draw_successor, text_in_use
from tests.api.client import ADMIN, MINER, Client
from tests.api.stocked import ID, add_measured, end_round
from tests.support.rows import add_row

pytestmark = pytest.mark.slow
EXAMPLES = int(os.environ.get("API_EXAMPLES", 4))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


def test_every_route_is_typed_and_errors_are_the_envelope(client):
    document = client.get("/openapi.json").json()
    assert "HTTPValidationError" not in json.dumps(document)
    for path, item in document["paths"].items():
        for operation in item.values():
            for status, answer in operation["responses"].items():
                for schema in (each["schema"] for each in answer["content"].values()):
                    is_file = path == "/metrics" or schema.get("format") == "binary"
                    assert is_file or schema.keys() & {"$ref", "anyOf"}, path
                    assert status < "4" or schema["$ref"].endswith("/Error"), path
    upload = document["paths"]["/v1/submissions"]["post"]["requestBody"]["content"]
    example = {**upload["application/json"]["example"], "miner_hotkey": MINER.hotkey}
    assert client.submit(json.dumps(example).encode(), "application/json").status_code == 202


def test_no_request_gets_a_500_or_an_answer_outside_the_schema(make_platform, admin_tokens):
    platform = make_platform(
        intake_auth="unsigned",
        admin_tokens_file=admin_tokens,
        round_epochs=1,
        reads_per_minute=0,
        writes_per_minute=0,
    )
    add_measured(platform)
    end_round(platform)
    retired, successor = text_in_use(platform), draw_successor(platform)
    with platform.store.write() as tx:
        tx.sealed.put_to_use(successor)
        ids = [ID, add_row(tx), add_row(tx, status=Status.FAILED)]
    client = Client(platform)
    document = client.get("/openapi.json").json()
    for operation in (each for item in document["paths"].values() for each in item.values()):
        # A made-up signature would end nearly every request at the door.
        parameters = operation.get("parameters", [])
        operation["parameters"] = [p for p in parameters if "Bittensor" not in p["name"]]
    schema = schemathesis.openapi.from_dict(document)
    schema.app = client.app
    answered = set()

    def hunt(operation):
        modes = schemathesis.GenerationMode
        cases = st.one_of(operation.as_strategy(generation_mode=mode) for mode in modes)

        @seed(8)
        @settings(
            max_examples=EXAMPLES, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
        )
        @given(cases, st.sampled_from([*ids, None]))
        def ask(case, known):
            if known and "submission_id" in case.path_parameters:
                case.path_parameters["submission_id"] = known
            if "hotkey" in case.path_parameters and known:
                case.path_parameters["hotkey"] = MINER.hotkey
            if "sha256" in case.path_parameters and known:
                case.path_parameters["sha256"] = retired.sha256
            headers = ADMIN if "/admin/" in case.path else {}
            response = case.call(base_url="http://127.0.0.1", headers=headers)
            # The stored run has no checkpoint, which the playground answers with 503.
            no_model = response.status_code == 503 and "inference_unavailable" in response.text
            case.validate_response(response, checks=CHECKS[1:] if no_model else CHECKS)
            answered.add((operation.label, response.status_code))

        ask()

    operations = [result.ok() for result in schema.get_all_operations()]
    for operation in operations:
        hunt(operation)
    reads = {each.label for each in operations if each.method == "get" and "admin" not in each.path}
    # These need frozen evidence or a payout, as `tests/prism_services/evidence/` has.
    reads = {label for label in reads if not re.search("/(export|checkpoint|record)", label)}
    assert reads <= {label for label, status in answered if status == 200}
