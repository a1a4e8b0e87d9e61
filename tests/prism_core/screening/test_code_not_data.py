import base64
import random
import zlib

import pytest

from prism_core.errors import Refusal
from prism_core.intake import DEV_PIN_ID, Bundle, new_files_patch
from prism_core.screening.code_not_data import check_code_not_data
from prism_core.screening.source import Delta

BLOB = repr(base64.b85encode(zlib.compress(b"import torch")))


def check(files, before=None):
    encoded = {path: text.encode() for path, text in files.items()}
    delta = Delta(files=encoded, before={p: t.encode() for p, t in (before or {}).items()})
    check_code_not_data(Bundle(DEV_PIN_ID, new_files_patch(files)), delta)


def noise(size):
    return base64.encodebytes(random.Random(0).randbytes(size)).decode()


@pytest.mark.parametrize("path", ["notes.md", "model.py", "tokenizer_notes/a.txt"])
def test_a_patch_compresses_to_128_kib_comments_included(path):
    def commented(size):
        return {path: "".join(f"# {line}\n" for line in noise(size).splitlines())}

    check(commented(115_000))
    with pytest.raises(Refusal, match="the limit is 131,072, comments included"):
        check(commented(132_000))


def test_the_tokenizer_and_repeated_code_do_not_count():
    check({"tokenizer/vocab.txt": noise(400_000), "a.py": "width = depth * 64\n" * 20_000})


@pytest.mark.parametrize(
    "source",
    [
        f"import lzma as L,base64 as B\nexec(L.decompress(B.b85decode({BLOB})))",
        f"from base64 import b85decode as d\nrun = exec\ncode = d({BLOB})\nrun(code, globals())",
        f"exec(__import__('zlib').decompress(__import__('base64').b85decode({BLOB})).decode())",
        "eval(compile(bytes.fromhex('00'), 'x', 'exec'))",
        f"import marshal, zlib\nmarshal.loads(zlib.decompress({BLOB}))",
        "import gzip\nwith gzip.open('model.gz') as file:\n    exec(file.read())",
        f"import zlib\ndef source():\n    return zlib.decompress({BLOB})\nexec(source())",
        f"import zlib\ndef run(text):\n    exec(text)\nrun(zlib.decompress({BLOB}))",
        f"import lzma, runpy\nopen(M, 'wb').write(lzma.decompress({BLOB}))\nrunpy.run_path(M)",
        "exec(''.join(chr(n) for n in [105, 102]))",
        "import codecs\nexec(codecs.decode('vzcbeg gbepu', 'rot13'))",
        f"SOURCE = {'width = 64;' * 100!r}\nexec(SOURCE)",
    ],
)
def test_code_that_unpacks_and_runs_code_is_refused(source):
    with pytest.raises(Refusal, match=r"entry\.py:\d runs code that is packed"):
        check({"entry.py": source + "\n"})
    check({"entry.py": source + "\nmore = 1\n"}, before={"entry.py": source})  # the pin's own


def test_the_packed_code_may_lie_in_another_file():
    files = {"a.py": "from z import TEXT\nexec(TEXT)\n"}
    with pytest.raises(Refusal, match=r"a\.py:2"):
        check({**files, "z.py": f"import zlib\nTEXT = zlib.decompress({BLOB})\n"})


@pytest.mark.parametrize(
    "source",
    [
        "exec(open('configurator.py').read())",
        "import base64\nranks = base64.b64decode(line)\nmodel.eval()\nwidth = eval(option)",
        "for n in (2, 4):\n    exec(f'def times_{n}(x): return x * {n}')",
        "import ast, zlib\nast.literal_eval(zlib.decompress(saved).decode())",
    ],
)
def test_ordinary_code_passes(source):
    check({"entry.py": source + "\n"})


@pytest.mark.slow
def test_no_file_of_automodel_is_called_packed(automodel_tree):
    sources = [path.read_text() for path in automodel_tree.rglob("*.py")]
    runs_code = [text for text in sources if "exec" in text or "eval" in text]
    assert len(runs_code) > 50
    for text in runs_code:
        check({"entry.py": text})
