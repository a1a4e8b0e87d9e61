"""The checks on `eval_pack`. They show counts by file, since a row may be private."""

from collections.abc import Iterable

import dagster as dg

from eval_packs import Pack
from eval_packs.build.checks import RUN_WORDS, Inspection
from eval_packs.pack.files import MAX_ROWS
from prism_assets.shared import checked

_OVERLAP = "no_corpus_overlap"
"""The one check that only warns."""
_REBUILD = "Mend or remove those rows in the source files, then materialise this partition again."
_IN_CORPUS = "Models may have trained on these rows. If they are many, use other source files."

EVAL_PACK = [
    dg.AssetCheckSpec(name, asset="eval_pack", description=description)
    for name, description in {
        "row_cap": f"No file has more than {MAX_ROWS} rows.",
        "schema": "Every line is a well-formed item.",
        "gold_in_range": "Every answer is one of its question's choices.",
        "no_duplicates": "No file has the same content twice.",
        "private_disjoint": "No private row has the content of a public one.",
        _OVERLAP: f"No row shares a run of {RUN_WORDS} words with the training corpus.",
    }.items()
]


def check_pack(pack: Pack, corpus: Iterable[str]) -> list[dg.AssetCheckResult]:
    inspection = Inspection(pack)
    faults = {
        "row_cap": inspection.excess,
        "schema": inspection.malformed,
        "gold_in_range": inspection.gold_out_of_range,
        "no_duplicates": inspection.duplicates(),
        "private_disjoint": inspection.public_in_private(),
        _OVERLAP: inspection.in_corpus(corpus),
    }
    return [
        checked(
            name,
            not rows,
            advice=_IN_CORPUS if name == _OVERLAP else _REBUILD,
            warns=name == _OVERLAP,
            rows_at_fault=dict(rows),
        )
        for name, rows in faults.items()
    ]
