import base64
import json

import pytest

from prism_core.intake import DEV_PIN_ID, JsonSubmission, parse_patch, read_json, write_zip
from tests.prism_core.intake.samples import BUNDLE, PATCH, TOML, refused

SOURCES = {"automodel_base": DEV_PIN_ID, "automodel_patch": PATCH.decode(), "prism_toml": TOML}


def read(**fields):
    return read_json(json.dumps({"miner_hotkey": " Raw "} | fields).encode())


def test_inline_sources_win_over_a_zip():
    submission = read(**SOURCES, zip_base64="?", label="x" * 200, unknown=[1])
    assert submission == JsonSubmission(BUNDLE, " Raw ", "x" * 200)


@pytest.mark.parametrize("encode", [base64.b64encode, base64.encodebytes])
def test_zip_in_base64(encode):
    assert read(zip_base64=encode(write_zip(BUNDLE)).decode(), label=None).bundle == BUNDLE


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_saved_on_windows(encoding):
    body = json.dumps(SOURCES | {"miner_hotkey": "k"}).encode(encoding)
    assert read_json(body).bundle == BUNDLE


def test_byte_order_marks_read_into_the_strings():
    marked = {key: "\ufeff" + SOURCES[key] for key in ("automodel_base", "prism_toml")}
    assert read(**SOURCES | marked).bundle == BUNDLE


@pytest.mark.parametrize(
    "key",
    [
        *("image", "docker_image", "image_digest", "template", "template_id"),
        *("cmd", "command", "entrypoint"),
    ],
)
def test_a_pod_override_is_refused_before_anything_else(key):
    with refused("miner_image_override", f"`{key}`"):
        read_json(json.dumps({key: None}).encode())


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (write_zip(BUNDLE), "application/zip"),
        (b"[]", "must be an object"),
        (b"[" * 100_000, "nested too deeply"),
        (b"1" * 5000, "not valid JSON"),
        (b'{"arch_id": "a"}', "lacks `miner_hotkey`"),
    ],
    ids=["empty", "zip", "array", "deep", "huge number", "no hotkey"],
)
def test_bad_bodies(body, cause):
    with refused("invalid_submission", cause):
        read_json(body)


@pytest.mark.parametrize(
    ("fields", "code", "cause"),
    [
        ({"miner_hotkey": 7}, "invalid_submission", "must be a JSON string"),
        ({"automodel_patch": []}, "invalid_submission", "must be a JSON string"),
        ({"label": "x" * 201}, "invalid_submission", "label"),
        ({"label": "a\0"}, "invalid_submission", "label"),
        ({"label": "\ud800"}, "invalid_submission", "label"),
        ({"automodel_base": "p"}, "unsupported_layout", "lacks `automodel_patch`"),
        ({"automodel_patch": "p"}, "unsupported_layout", "lacks `automodel_base`"),
        ({"architecture_py": "", "training_py": ""}, "unsupported_layout", "1.x"),
        ({"arch_id": "a"}, "unsupported_layout", "1.x"),
        ({"zip_base64": "caf\xe9"}, "zip", "not base64"),
        ({"zip_base64": "AAA"}, "zip", "not base64"),
        ({"zip_base64": "AAAA"}, "zip", "not a ZIP"),
        (SOURCES | {"automodel_base": "\ud800"}, "zip", "one pin id"),
        (SOURCES | {"prism_toml": "\ud800"}, "zip", "surrogate"),
        ({}, "invalid_request", "no sources"),
    ],
)
def test_bad_fields(fields, code, cause):
    with refused(code, cause):
        read(**fields)


def test_a_lone_surrogate_in_the_patch():
    with refused("patch", "not UTF-8"):
        parse_patch(read(**SOURCES | {"automodel_patch": "\ud800"}).bundle.patch)
