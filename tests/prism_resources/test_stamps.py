"""Answers that are remembered until a table that they were read from is written."""

import contextlib

import pytest

from prism_core.outcome import Score
from prism_resources.store import Store
from tests.support.rows import ALICE, add_row, add_scored


@pytest.fixture
def stores(database_url):
    with contextlib.closing(Store(database_url)) as a, contextlib.closing(Store(database_url)) as b:
        yield a, b


def test_an_answer_is_computed_again_only_after_a_write_to_what_it_read(stores):
    (ours, theirs), computed = stores, []

    def count(tx):
        def inner():
            computed.append(len(tx.submissions.newest()))
            return computed[-1]

        tx.stamps.remembered("inner", inner)
        return tx.stamps.remembered("outer", lambda: tx.stamps.remembered("inner", inner))

    def read():
        with ours.read() as tx:
            return count(tx)

    assert read() == 0
    with theirs.write() as tx:
        tx.sealed.add_text("0" * 64, 1)
        tx.leases.take("any", "holder", seconds=1)
    assert (read(), computed) == (0, [0])
    add_scored(theirs, ALICE, Score(1))
    assert (read(), read(), computed) == (1, 1, [0, 1])
    with pytest.raises(ZeroDivisionError), ours.write() as tx:
        add_row(tx)
        assert count(tx) == 2
        raise ZeroDivisionError
    assert read() == 1
