import ast
import os
import random
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.screening.clones import KINDS, clone
from prism_core.screening.copy_gate import (
    COPY_BPS,
    MIN_SHARED,
    MIN_SHARED_WHOLE,
    SUSPICIOUS_BPS,
    compare,
    fingerprint,
    published_hashes,
)
from prism_core.screening.fingerprint import ALGORITHM, hashes_of
from prism_core.screening.source import Delta
from prism_core.screening.standard_parts import STANDARD_PARTS
from prism_examples import example_files
from prism_services.screening.copy_gate import own_files
from tests.conftest import ROOT
from tests.support.mixers import RETENTION, SCAN, TEXTBOOK, invented

PUBLISHED = published_hashes(own_files())
MODEL = "nemo_automodel/components/models/reference/transformer.py"
DENSE = example_files("dense")


def of(files, published=PUBLISHED, entry=None):
    files = {"model.py": files} if isinstance(files, str) else files
    encoded = {p: s.encode() if isinstance(s, str) else s for p, s in files.items()}
    return fingerprint(Delta(files=encoded, entry=entry), published)


def dense_with(addition):
    return of({**DENSE, MODEL: DENSE[MODEL] + addition})


def test_two_different_mixers_on_the_reference_pass():
    scan, retention = dense_with(SCAN), dense_with(RETENTION)
    assert compare(scan, retention) == compare(retention, scan) == 0
    assert compare(scan, scan) == compare(retention, retention) == 10_000


def test_the_reference_with_another_width_adds_nothing():
    wider = {path: text.replace("d_model=2048", "d_model=2304") for path, text in DENSE.items()}
    assert wider != DENSE
    assert not of(wider).hashes
    assert compare(of(wider), of(DENSE)) == 0


def test_two_unrelated_edits_to_one_pin_file_pass():
    pinned = invented(0, lines=600)
    one = pinned.replace("    v100 =", "    v99 = SelectiveScan()(v99)\n    v100 =") + SCAN
    other = pinned.replace("    v400 =", "    v399 += Retention()(x)\n    v400 =") + RETENTION
    assert compare(of(one), of(other)) >= SUSPICIOUS_BPS
    with_pin = PUBLISHED | published_hashes({"model.py": pinned.encode()})
    assert compare(of(one, with_pin), of(other, with_pin)) == 0


def test_a_renamed_clone_with_one_pass_is_caught():
    renamed = SCAN.replace("SelectiveScan", "Mine").replace("inner", "u").replace("state", "h")
    renamed = renamed.replace("        outputs = []", "        pass\n        outputs = []")
    assert compare(dense_with(renamed), dense_with(SCAN)) == 10_000


def test_standard_parts_are_no_evidence_of_copying():
    usual = clone(STANDARD_PARTS, ["rename", "reorder", "constants"], random.Random(0))
    assert compare(of(usual, set()), of(usual, set())) == 10_000
    assert compare(of(usual), of(usual)) == 0
    assert compare(of({**usual, "a.py": SCAN}), of({**usual, "a.py": RETENTION})) == 0


@pytest.mark.parametrize("earlier", ["", RETENTION], ids=["alone", "with another mixer"])
def test_an_original_model_passes_with_standard_parts_in_an_unlisted_spelling(earlier):
    assert compare(of(TEXTBOOK + SCAN), of(TEXTBOOK + earlier)) < SUSPICIOUS_BPS


def test_one_small_idea_is_no_evidence():
    tweak = of(invented(1, lines=9))
    assert MIN_SHARED_WHOLE <= len(tweak.hashes) < MIN_SHARED
    assert compare(tweak, tweak) == 0


def test_a_small_entry_is_a_copy_only_if_it_is_the_whole_of_an_earlier_one():
    two_edits = invented(1, lines=6) + invented(5, lines=6)
    small, more = of(two_edits), of(two_edits + invented(6, lines=6))
    assert MIN_SHARED_WHOLE <= len(small.hashes) < MIN_SHARED
    disguised = clone(two_edits.encode(), set(KINDS) - {"pad"}, random.Random(0))
    assert compare(of(disguised), small) == 10_000
    assert max(compare(more, small), compare(small, more)) < SUSPICIOUS_BPS


def test_two_miners_may_make_the_same_well_known_changes_to_the_reference():
    changes = {
        "        group = ": "        q, k = self.qn(q), self.kn(k)\n        group = ",
        "swiglu(self.gate(x), self.up(x))": "F.relu(self.up(x)).square()",
        "F.linear(self.norm(x), self.embedding.weight)": (
            "15 * torch.tanh(F.linear(self.norm(x), self.embedding.weight) / 15)"
        ),
    }
    files = dict(DENSE)
    for old, new in changes.items():
        files = {path: text.replace(old, new) for path, text in files.items()}
    unlisted = of(files, published_hashes({p: text.encode() for p, text in DENSE.items()}))
    assert compare(unlisted, unlisted) == 10_000
    assert compare(of(files), of(files)) == 0


def test_a_small_earlier_entry_cannot_claim_a_big_one_that_holds_it():
    hook = "def build_model(ctx):\n    return invented_2(SelectiveScan())\n"
    big = of(SCAN + invented(2, lines=200) + hook, entry="model.py")
    assert of(SCAN).hashes < big.hashes
    assert compare(big, of(SCAN)) < SUSPICIOUS_BPS


def test_unreachable_bulk_does_not_hide_a_small_clone():
    hook = "def build_model(ctx):\n    return SelectiveScan()\n"
    assert compare(of(SCAN + invented(2, lines=200) + hook, entry="model.py"), of(SCAN)) == 10_000


def test_reachable_bulk_does_not_hide_a_substantial_clone():
    original = SCAN + RETENTION
    assert compare(of(original + invented(3, lines=900)), of(original)) == 10_000


def test_code_that_only_looks_unreachable_is_still_compared():
    hook = "def build_model(ctx):\n    return globals()['Selective' + 'Scan']()\n"
    assert compare(of(SCAN + hook, entry="model.py"), of(SCAN)) == 10_000


def test_a_clone_cut_from_a_bigger_entry_is_caught():
    assert compare(of(SCAN), of(SCAN + invented(4))) == 10_000


@pytest.mark.slow
@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sets(st.sampled_from(KINDS)))
def test_any_mix_of_disguises_is_caught_and_other_work_is_not(seed, kinds):
    original = SCAN + RETENTION + invented(seed, lines=15)
    copy = of(clone(original.encode(), kinds, random.Random(seed), filler=invented(0).encode()))
    assert compare(copy, of(original)) >= COPY_BPS
    assert compare(of(invented(seed + 1)), of(original)) < SUSPICIOUS_BPS


def test_a_bom_crlf_and_files_that_are_not_python_change_nothing():
    files = {"a.py": "\ufeff" + SCAN.replace("\n", "\r\n"), "b.py": "def (", "c.md": RETENTION}
    assert of(files).hashes == of(SCAN).hashes


def test_a_tree_deeper_than_the_stack_is_hashed():
    value = ast.Name("x", ast.Load())
    for _ in range(sys.getrecursionlimit()):
        value = ast.BinOp(value, ast.Sub(), ast.Name("y", ast.Load()))
    statement = ast.Expr(value)
    for _ in range(sys.getrecursionlimit()):
        statement = ast.If(ast.Name("x", ast.Load()), [statement], [])
    assert hashes_of(statement)


@pytest.mark.slow
def test_hashes_are_the_same_in_every_process_until_the_algorithm_changes():
    script = (
        "import ast, tests.support.mixers as m, prism_core.screening.fingerprint as f\n"
        "tree = ast.parse(m.SCAN + m.RETENTION + m.TEXTBOOK)\n"
        "print(sum(h for s in tree.body for h in f.hashes_of(s)))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment)
    assert (ALGORITHM, int(printed)) == (2, -52935125282544727427)
