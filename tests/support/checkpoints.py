"""Checkpoint folders written by hand, and runs that own them, for tests that train nothing."""

import io
import json
import struct
import tarfile

from harness.corpus import file_sha256
from harness.protocol.layout import CHECKPOINT_INDEX, TOKENIZER_FILE
from harness.protocol.report import CheckpointIndex, StoredFile

TOKENIZER = {
    "source": "default",
    "id": "",
    "vocab_size": 2,
    "eos_token_id": None,
    "fingerprint": "",
    "probe_tokens": 0,
    "card": {
        "probe_tokens_per_byte": 1,
        "probe_roundtrip_ok": True,
        "vocab_sampled": 0,
        "vocab_multiword_frac": 0,
        "vocab_max_token_bytes": 1,
        "flags": [],
    },
}


def stored(path):
    return StoredFile(name=path.name, bytes=path.stat().st_size, sha256=file_sha256(path))


def write_checkpoint(folder, shard_params=(10, 6), *, fill=b"\1"):
    """FP32. Each shard begins with `fill`; the rest is zeros, which take no disk."""
    folder.mkdir(parents=True)
    for number, count in enumerate(shard_params):
        tensor = {"dtype": "F32", "shape": [count], "data_offsets": [0, 4 * count]}
        header = json.dumps({f"w{number}": tensor}).encode()
        with (folder / f"checkpoint.shard{number:02}.safetensors").open("wb") as file:
            file.write(struct.pack("<Q", len(header)) + header + fill)
            file.truncate(8 + len(header) + 4 * count)
    (folder / TOKENIZER_FILE).write_text("{}")
    write_index(folder, n_params=sum(shard_params))
    return folder


def write_index(folder, *, n_params):
    CheckpointIndex(
        shards=[stored(path) for path in sorted(folder.glob("*.safetensors"))],
        aliases={},
        n_params=n_params,
        tokenizer=TOKENIZER,
        tokenizer_file=stored(folder / TOKENIZER_FILE),
    ).write(folder / CHECKPOINT_INDEX)


def tar_of(folder, *extra_headers):
    """As `tar -C folder -cf - .` makes it, after any members given."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        tar.add(folder, ".")
    return b"".join(each.tobuf(tarfile.GNU_FORMAT) for each in extra_headers) + buffer.getvalue()


def open_run(platform, backend="local"):
    """A new submission's run, with a real order."""
    from prism_services.foundations.rounds import known_metagraph
    from prism_services.runs.orders import make_order, training_subject
    from tests.prism_core.intake.samples import BUNDLE
    from tests.support.rows import add_row

    known_metagraph(platform, platform.chain)
    subject = training_subject(platform, BUNDLE)
    with platform.store.write() as tx:
        submission_id, round = add_row(tx), tx.rounds.current()
        order = make_order(platform, subject, round, submission_id).model_dump_json()
        return tx.runs.open(submission_id, backend=backend, order=order, launch_round=round.number)
