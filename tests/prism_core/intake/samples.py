import io
import json
import zipfile
from contextlib import contextmanager

import pytest

from prism_core.errors import Refusal
from prism_core.intake import DEV_PIN_ID, Bundle, new_files_patch
from tests.conftest import ROOT

VECTORS = json.loads((ROOT / "tests/vectors/intake.json").read_text(encoding="utf-8"))

ENTRY = "def build_model(ctx):\n    return ctx\n\n\ndef train(model, ctx):\n    return {}\n"
PATCH = new_files_patch({"entry.py": ENTRY})
TOML = 'entry = "entry.py"\n'
BUNDLE = Bundle(DEV_PIN_ID, PATCH, TOML)
MEMBERS = {"automodel.base": DEV_PIN_ID, "automodel.patch": PATCH, "prism.toml": TOML}

MAIL_HEAD = b"""From 1234567890123456789012345678901234567890 Mon Sep 17 00:00:00 2001
From: A Miner <miner@example.org>
Subject: [PATCH] Widen the model

- no binary files here
+ more width
---
 model.py | 2 +-
 1 file changed, 1 insertion(+), 1 deletion(-)

"""
SAVED_PATCHES = {
    "bom": lambda patch: b"\xef\xbb\xbf" + patch,
    "crlf": lambda patch: patch.replace(b"\n", b"\r\n"),
    "cr": lambda patch: patch.replace(b"\n", b"\r"),
    "no final newline": lambda patch: patch[:-1],
    "notepad": lambda patch: b"\xef\xbb\xbf" + patch[:-1].replace(b"\n", b"\r\n"),
    "blank lines after": lambda patch: patch + b"\n\n",
    "blank context stripped": lambda patch: patch.replace(b"\n \n", b"\n\n"),
    "mail": lambda patch: MAIL_HEAD + patch + b"-- \n2.39.5\n\n",
}


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@contextmanager
def refused(code, cause):
    with pytest.raises(Refusal, match=cause) as caught:
        yield
    assert (caught.value.code, caught.value.status) == (code, 400)
