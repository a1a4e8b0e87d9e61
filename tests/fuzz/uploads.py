"""What a miner sends to the API."""

import base64
import json

from api.routes.intake import EXAMPLE
from prism_core.errors import Refusal
from prism_core.intake import DEV_PIN_ID, DiffStat, parse_patch, read_json, read_zip
from prism_core.intake.bundle import assemble
from prism_core.intake.text import decode_saved
from prism_core.zone_b import Context, Observed, Scalar, read_report, reasons_against, report_hash
from tests.fuzz.harness import Target, check_storable
from tests.fuzz.mutations import changed_json, changed_lines, changed_zip, damaged
from tests.prism_core.intake.samples import PATCH, SAVED_PATCHES, TOML, VECTORS, zipped

MEMBERS = {
    "automodel.base": DEV_PIN_ID.encode(),
    "automodel.patch": PATCH,
    "prism.toml": TOML.encode(),
}
BODIES = [
    {"automodel_base": DEV_PIN_ID, "automodel_patch": PATCH.decode(), "prism_toml": TOML},
    {"zip_base64": base64.b64encode(zipped(MEMBERS)).decode()},
]
PATCHES = [
    PATCH,
    b'diff --git a/x.py "b/\\303\\251"\nrename from x.py\nrename to "\\303\\251"\n',
    b"diff --git a/x.py b/y z.py\nsimilarity index 100%\ncopy from x.py\ncopy to y z.py\n",
    b"diff --git a/x.py b/x.py\nold mode 100644\nnew mode 100755\n",
    b"diff --git a/x.py b/x.py\ndeleted file mode 100644\nindex 1..0\n--- a/x.py\n+++ /dev/null\n"
    b"@@ -1 +0,0 @@\n-x\n\\ No newline at end of file\n",
    *(case["automodel_patch"].encode() for case in VECTORS["apply"]),
]
PATCH_LINES = [
    *b"".join(PATCHES).splitlines(keepends=True),
    *(b"GIT binary patch\n", b"new mode 120000\n", b"diff --cc x\n", b"-- \n", b"index 1..2 x\n"),
]
MANIFEST = b"# mine\n[train]\nentry = \"a/entry.py\" # here\nmodel_config = 'b\\c.py'\n"
MANIFEST_LINES = [b"train_script = x.py\n", b'config = """\n', b'"entry" = ./y.py\n', b"entry =\n"]
REPORT = {**EXAMPLE, "prev_hash": "0" * 64}
REPORT["metrics"] = EXAMPLE["metrics"] | {
    name: {"kind": "scalar", "value": 8.0, "direction": "lower"}
    for name in ("miner.train.steps", "miner.train.wall_clock_s", "miner.sys.tokens_per_s", "org.a")
}
OBSERVED = Observed(tokens_seen=9, wall_s=9.0, bits_per_token=5.0, n_params=9, gpu_type="B200")


def make_zip(rng):
    folder = rng.choice(["", "", "mine/"])
    return changed_zip(rng, {folder + name: content for name, content in MEMBERS.items()})


def make_body(rng):
    return changed_json(rng, {"miner_hotkey": "k", "label": "mine", **rng.choice(BODIES)})


def make_patch(rng):
    patch = changed_lines(rng, b"".join(rng.sample(PATCHES, rng.randint(1, 2))), PATCH_LINES)
    return rng.choice(list(SAVED_PATCHES.values()))(patch) if rng.random() < 0.3 else patch


def make_manifest(rng):
    text = changed_lines(rng, MANIFEST, MANIFEST_LINES)
    return damaged(rng, text.decode("latin-1").encode("utf-16")) if rng.random() < 0.1 else text


def check_bundle(bundle):
    paths = [path for path in (bundle.entry, bundle.model_config) if path]
    check_storable([bundle.submission_id, bundle.pin_id, bundle.prism_toml, paths])
    check_inside(paths)


def check_inside(paths):
    assert not any({"", ".", "..", ".git"} & {*path.split("/")} for path in paths), paths


def read_body(data, _):
    submission = read_json(data)
    check_storable(submission.label)
    check_bundle(submission.bundle)


def read_patch(data, _):
    """git is given the sections' text, which must not be refused or name other files."""
    sections = parse_patch(data)
    check_storable([DiffStat.of(sections).model_dump(), [section.text for section in sections]])
    check_inside([path for section in sections for path in (section.source, section.path)])
    again = parse_patch("".join(section.text for section in sections).encode())
    assert DiffStat.of(again) == DiffStat.of(sections), "git would be given another patch"


def read_manifest(data, _):
    check_bundle(assemble(DEV_PIN_ID, PATCH, decode_saved(data)))


def read_zone_b(data, _):
    report = read_report(data)
    metrics = report.envelope.metrics
    cohorts = {
        name: [metric.value, metric.value, -metric.value, 1.7e308]
        for name, metric in metrics.items()
        if isinstance(metric, Scalar) and metric.value is not None
    }
    reasons = reasons_against(report, Context(prev_hash="id", observed=OBSERVED, cohorts=cohorts))
    check_storable([report.envelope.model_dump(), [reason.model_dump() for reason in reasons]])
    served = read_report(json.dumps(report.envelope.model_dump()).encode())
    assert report_hash("id", 0, "", served.envelope) == report_hash("id", 0, "", report.envelope)


TARGETS = {
    "zip": Target(make_zip, lambda data, _: check_bundle(read_zip(data)), Refusal, 150),
    "json-body": Target(make_body, read_body, Refusal, 150),
    "patch": Target(make_patch, read_patch, Refusal, 150),
    "prism.toml": Target(make_manifest, read_manifest, Refusal, 150),
    "zone-b": Target(lambda rng: changed_json(rng, REPORT), read_zone_b, Refusal, 150),
}
