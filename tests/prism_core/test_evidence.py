from prism_core.evidence import ItemGrade, ReplayBasis

BASIS = ReplayBasis(
    exam_sha256="e" * 64,
    grader_version=1,
    checkpoint_sha256="c" * 64,
    finding_codes=["replayed_results", "not_live", "not_live"],
    g2_lattice=250_000,
    items=[
        ItemGrade("g2", "piqa", 9, "acc", 1.0),
        ItemGrade("g2", "piqa", 10, "acc", -0.0),
        ItemGrade("g1", "prose", 0, "bpb", 0.1),
    ],
)


def test_the_encoding_is_the_documented_one():
    assert BASIS.encode().decode() == (
        f"prism-replay\t1\nexam\t{'e' * 64}\ngrader\t1\nartifact\t{'c' * 64}\n"
        "finding\tnot_live\nfinding\treplayed_results\ng2\t250000\n"
        "item\tg1\tprose\t0\tbpb\t3fb999999999999a\n"
        "item\tg2\tpiqa\t10\tacc\t0000000000000000\n"
        "item\tg2\tpiqa\t9\tacc\t3ff0000000000000\n"
    )
