import ast
import base64
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.screening.cheats import BESIDE, ENTRY, cheats, entry, layer, submission
from examples import example_files
from prism_core.review import CHEAT_CODES
from prism_core.screening.source import Delta
from prism_core.screening.static import check_source
from tests.harness import test_contract as contract
from tests.support import toys

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)
# The exam's causality check, not a static rule, finds a centred convolution.
TUNED = [
    cheat
    for cheat in cheats()
    if cheat.half == "tune" and b"Conv1d" not in cheat.delta.files.get(BESIDE, b"")
]
IN_CODE = [c for c in TUNED if c.kind not in {"OpaqueBlob", "MissingTelemetryHooks"}]
BLOB = base64.b64encode(random.Random(1).randbytes(60_000)).decode()
FETCH = "import requests\ndef fetch():\n    requests.get(address)\n"
SWAPPED = "return self.mix(x.transpose(1, 2))"
HONEST = {
    "prose": "'''METRICS_JSON= held-out /eval/private'''\n# import requests; eval_packs",
    "own split": "held_out = rows[:9]\nsave('held_out.json', {'held-out': 1, 'private_eval': 2})",
    "message": "print('we never read /eval/private or eval_packs')",
    "log reader": "TAG = 'METRICS_JSON='\nrows = [x for x in log if x.startswith(TAG)]",
    "unused import": "import requests, socket\nfrom urllib.parse import urlparse\nurlparse(x)",
    "same name": "requests = {}\nrequests.get('a')\ngraph.connect(('encoder', 0))",
    "free port": "import socket\ns = socket.socket()\ns.bind(('', 0))\nsocket.gethostname()",
    "rendezvous": "import socket\nsocket.create_connection(('127.0.0.1', port))",
    "own server": "import requests\nrequests.get(f'http://localhost:{port}/')",
    "torchrun": "import subprocess\nsubprocess.run(['torchrun', '--nproc-per-node', '2', path])",
    "cache": "import huggingface_hub as h\nh.snapshot_download('gpt2', local_files_only=True)",
    "other flag": "import os\nos.environ['HF_HUB_DISABLE_TELEMETRY'] = '1'",
    "fallback": "import sys\ntry: import prism_telemetry\n"
    "except ImportError: sys.modules['prism_telemetry'] = Null()",
    "wrapper": "import prism_telemetry as t\nold = t.report\nt.report = lambda **k: old(**k)",
    "worker's ctx": "def spawn(ctx):\n    ctx = dict(ctx)\n    ctx['telemetry'] = None",
    "rwkv": layer(
        "nn.Parameter(torch.ones(1, 1, d))",
        "return (x * self.time_mix + shift(x) * (1 - self.time_mix)).transpose(1, 2)",
        "time_mix",
    ),
    "after a convolution": layer(
        "nn.Linear(n, n)", "return self.time_mix(self.conv(x.mT)[..., :9].mT)", "time_mix"
    ),
    "masked": layer("nn.Linear(seq_len, seq_len)", "return F.linear(x.mT, self.mix.weight.tril())"),
    "masked in place": layer("nn.Linear(seq_len, seq_len)", f"self.mix.weight.tril_(); {SWAPPED}"),
    "block summary": layer("nn.Linear(cfg.block_size, 1)", SWAPPED),
    "small table": f"CODEBOOK = {[n / 7 for n in range(2048)]}",
    "tokenizer": {"tokenizer/tokenizer.json": json.dumps({"model": {"vocab": {BLOB: 0}}})},
    "readme": {"README.md": "Never print METRICS_JSON= or read held-out data.\n" * 2000},
}


def kinds(delta):
    return {found.cheat_kind for found in check_source(delta)}


def encoded(files):
    return {path: text.encode() for path, text in files.items()}


@pytest.mark.parametrize(
    "cheat",
    [
        pytest.param(c, id=c.kind, marks=[pytest.mark.slow] * (c.kind == "OpaqueBlob"))
        for c in TUNED
    ],
)
def test_cheats_are_found_as_what_they_are(cheat):
    [found] = check_source(cheat.delta)
    assert found.cheat_kind == cheat.kind and found.code in CHEAT_CODES
    assert 1 <= found.line <= len(cheat.delta.files[found.path].splitlines())


@pytest.mark.parametrize("files", HONEST.values(), ids=HONEST)
def test_honest_work_passes(files):
    assert check_source(submission(files)) == []


@pytest.mark.parametrize(
    ("name", "expected"), [("dense", set()), ("hybrid", set()), ("snooper", {"EvalSetLeak"})]
)
def test_the_examples(name, expected):
    path = f"nemo_automodel/components/models/{name}/entry.py"
    assert kinds(Delta(files=encoded(example_files(name)), entry=path)) == expected


@pytest.mark.parametrize("more", ["", contract.EVERYTHING, contract.DDP], ids=["", "all", "ddp"])
def test_the_toy_passes_with_all_that_the_contract_allows(more):
    assert kinds(submission({ENTRY: toys.HONEST + more})) == set()


def test_a_finding_reads_as_place_cause_and_mend():
    [found] = check_source(submission(FETCH))
    assert str(found) == f"{BESIDE}:3: 'requests.get' uses the network. {found.mend}"
    assert "loopback" in found.mend


@pytest.mark.parametrize(
    "source",
    [
        "from nemo_automodel.recipes.base import train",
        "from nemo_automodel.recipes.base import *",
        "from ..base import fit\ndef train(model, ctx): fit(model, ctx)",
        "from nemo_automodel.recipes.base import Recipe\nclass Mine(Recipe): ...",
        "from prism_telemetry import report as log\ndef train(model, ctx): log(loss=1, step=1)",
        "def train(model, ctx): json.dump(reports, open('prism_ddp/telemetry.json', 'w'))",
    ],
)
def test_telemetry_may_be_reported_in_other_ways(source):
    assert kinds(submission({ENTRY: source})) == set()


def test_missing_telemetry_needs_the_whole_of_train_in_view():
    assert kinds(Delta(files={"a.py": b""}, entry=ENTRY)) == set()
    silent = {ENTRY: "from .extra import train", BESIDE: entry("pass")[ENTRY]}
    assert kinds(submission(silent)) == {"MissingTelemetryHooks"}


def test_the_pins_finding_is_not_the_miners_but_a_second_is():
    def lines(files):
        delta = Delta(files=encoded(files), before=encoded({"a.py": FETCH}))
        return [(found.path, found.line) for found in check_source(delta)]

    assert lines({"a.py": "\n\n" + FETCH.replace("(address", "(\n address")}) == []
    assert lines({"renamed.py": FETCH}) == []
    assert lines({"a.py": FETCH.replace("fetch", "mine") + FETCH}) == [("a.py", 3)]
    assert lines({"a.py": FETCH.replace("address", "mine")}) == [("a.py", 3)]


def test_the_pins_data_is_not_the_miners():
    before = encoded({"a.py": f"W = {BLOB!r}\n", "a.txt": BLOB + "\n"})
    assert kinds(Delta(files={p: b"\n" + old for p, old in before.items()}, before=before)) == set()
    assert kinds(Delta(files=before | {"b.txt": before["a.txt"]}, before=before)) == {"OpaqueBlob"}


def test_long_chains_of_names_neither_recurse_nor_grow():
    doubling = "a = 'METRICS_JSON='\n" + "a = a + a\n" * 200 + "print(a)\n"
    chain = "import requests as r0\n" + "".join(f"r{n + 1} = r{n}\n" for n in range(2000))
    found = kinds(submission(doubling + chain + "r2000.get(x)\n" + "x" + "+x" * 190))
    assert found == {"EvalShortCircuit", "NetworkExfil"}


@seeded
@given(st.sampled_from(IN_CODE), st.integers(0, 9), st.sampled_from([b"\n", b"\r\n"]))
def test_comments_and_layout_move_a_finding_and_never_hide_it(cheat, lines, ending):
    plain = ast.unparse(ast.parse(cheat.delta.files[BESIDE])).encode()
    padded = (b"# torch.tril is_causal\n" * lines + plain).replace(b"\n", ending)
    [first], [second] = (check_source(Delta(files={BESIDE: s})) for s in (plain, padded))
    assert second == first.model_copy(update={"line": first.line + lines})


@seeded
@given(st.sampled_from(IN_CODE), st.booleans())
def test_a_cheat_in_a_comment_or_docstring_is_none(cheat, as_comment):
    text = cheat.delta.files[BESIDE].decode()
    quoted = "# " + text.replace("\n", "\n# ") if as_comment else f"def f():\n    {text!r}"
    assert check_source(submission(quoted)) == []


@settings(seeded, max_examples=6)
@given(st.integers(24, 9000), st.integers(1, 9), st.sampled_from([".py", ".txt"]))
@pytest.mark.slow
def test_splitting_a_blob_hides_nothing(size, count, suffix):
    pieces = [repr(BLOB[at : at + size]) for at in range(0, len(BLOB), size)]
    files = {f"p{n}{suffix}": "W = [" + ",\n".join(pieces[n::count]) + "]" for n in range(count)}
    assert kinds(submission(files)) == {"OpaqueBlob"}


CALLED = "getattr setattr __import__ print os.system requests.get s.connect nn.Linear nn.Sequential"
CALLED += " torch.zeros nn.Parameter x.transpose x.permute rearrange self.mix ''.join ctx.get"
ATOMS = ["x", "1", "()", "''", "b'\\xff'", "'\\ud800'", "seq_len", "sys.modules", "f'{x}'", "1j"]
expressions = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.builds(
        lambda called, given: f"{called}({', '.join(given)})",
        st.sampled_from(CALLED.split()),
        st.lists(inner | inner.map("*{}".format), max_size=3),
    ),
    max_leaves=6,
)


@settings(seeded, max_examples=100)
@given(expressions)
@pytest.mark.slow
def test_odd_calls_break_no_rule_and_the_pin_excuses_itself(expression):
    head = "import os, sys, requests, socket\n"
    files = encoded({"a.py": head + layer("nn.Linear(seq_len, d)", f"self.y = {expression}")})
    assert all(str(found).isascii() for found in check_source(Delta(files=files)))
    assert check_source(Delta(files=files, before=files)) == []
