import pyarrow
import pyarrow.parquet
import pytest

from harness import corpus


def write(path, texts, column="text"):
    pyarrow.parquet.write_table(pyarrow.table({column: texts}), path)
    return path


def rows(count):
    return [f"row {number} ".ljust(100, "x") for number in range(count)]


def test_the_cut_counts_usable_rows_only(tmp_path):
    texts = rows(400)
    path = write(tmp_path / "c.parquet", ["short", None, *texts])
    cut = corpus.cut_corpus(path, train_rows=10, val_rows=5)
    assert corpus.validation_texts(cut) == texts[10:15]
    assert list(corpus.training_texts(cut)) == texts[:10] + texts[15:]


def test_a_short_corpus_is_cut_at_its_end(tmp_path):
    cut = corpus.cut_corpus(write(tmp_path / "c.parquet", rows(330)), train_rows=2048, val_rows=8)
    assert corpus.validation_texts(cut) == rows(330)[-8:]


def test_a_second_copy_of_a_validation_row_is_not_trained_on(tmp_path):
    path = write(tmp_path / "c.parquet", [*rows(400), rows(400)[11]])
    assert rows(400)[11] not in corpus.training_texts(
        corpus.cut_corpus(path, train_rows=10, val_rows=5)
    )


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: write(path, rows(319)), "319 rows"),
        (lambda path: write(path, rows(400), "body"), "no `text` column"),
        (lambda path: path.write_text("text\nhello\n"), "cannot be read as Parquet"),
        (lambda path: None, "cannot be read as Parquet"),
    ],
)
def test_an_unfit_corpus_is_refused_with_the_cause(tmp_path, make, cause):
    make(tmp_path / "c.parquet")
    with pytest.raises(corpus.BadCorpus, match=cause):
        corpus.cut_corpus(tmp_path / "c.parquet", train_rows=10, val_rows=5)


def test_a_changed_corpus_fails_verification(tmp_path):
    cut = corpus.cut_corpus(write(tmp_path / "c.parquet", rows(400)), train_rows=10, val_rows=5)
    write(tmp_path / "c.parquet", rows(401))
    with pytest.raises(corpus.BadCorpus, match="SHA-256"):
        corpus.verify(cut)
