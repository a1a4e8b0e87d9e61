import re

import pytest
import sqlalchemy as sa

from api.dependencies import MAX_ROWS
from prism_core.outcome import Score
from prism_resources.store.schema import submissions
from tests.api.client import PATH
from tests.support.rows import ALICE, add_scored

LARGE = re.compile(r"\b(bundles|run_metrics|log_lines|zone_b_reports)\.")


@pytest.fixture
def queries(client):
    """Every statement sent to the store during the test."""
    seen = []

    def note(connection, cursor, statement, *_):
        seen.append(statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    yield seen
    sa.event.remove(sa.Engine, "before_cursor_execute", note)


def test_the_list_is_paged_in_the_store_and_reads_no_large_column(client, platform, queries):
    scored = add_scored(platform.store, ALICE, Score(1))
    with platform.store.write() as tx:
        row = tx.connection.execute(submissions.select()).mappings().one()
        ids = [f"{number:064x}" for number in range(MAX_ROWS)]
        rows = [{**row, "id": id, "created_at_ms": 1} for id in ids]
        tx.connection.execute(submissions.insert(), rows)
    queries.clear()

    first = client.get(PATH, params={"limit": 10**6}).json()
    last = client.get(PATH, params={"offset": first["next_offset"]}).json()
    assert [row["id"] for row in first["submissions"]] == ids
    assert ([row["id"] for row in last["submissions"]], last["next_offset"]) == ([scored], None)
    listings = [query for query in queries if "FROM submissions" in query]
    assert len(listings) == 2 and all("LIMIT" in query for query in listings)
    assert not any(map(LARGE.search, queries))

    with platform.store.read() as tx:
        tx.submissions.bundle(scored)
    assert any(map(LARGE.search, queries)), "a read of the patch would have gone unnoticed"
