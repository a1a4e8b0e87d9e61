"""Copies the store into the lake. A run's items are written when it is graded.

Whoever knows what a model answered can read the key off its marks, and a miner knows that of their
own. So the items of a private slice wait outside the lake for as long as the slice is in use.
"""

import logging
from functools import partial

from prism_resources.deployment import Deployment
from prism_resources.store import Store, exports

JAILS = "SELECT DISTINCT run_id, jail FROM run_metrics"

log = logging.getLogger(__name__)


def publish(deployment: Deployment) -> dict[str, int]:
    """Bring the views up to one snapshot of the store, and return each one's number of rows."""
    # Imported late: every Dagster run imports this module, and few need DuckDB or pandas.
    from prism_resources.lake import ITEMS, VIEWS

    lake, withheld = deployment.lake, deployment.withheld_lake
    with deployment.home.lock("lake"):
        for view in VIEWS:
            for path in lake.folder(view).set_aside_damaged():
                outcome = "restore it from a backup" if view == ITEMS else "it is written again"
                log.error("a file of the lake could not be read, and is now %s; %s", path, outcome)
        # Listed before the store is read, so that it knows the exam of every one of them.
        loose, waiting = set(lake.folder(ITEMS).loose()), set(withheld.folder(ITEMS).loose())
        with deployment.store.read() as tx:
            db = tx.connection
            secret = exports.on_a_slice_in_use(db)
            for view, rows in exports.views(db).items():
                lake.write(view, rows)
            lake.refresh("run_metrics", exports.graded(db), partial(exports.metric_rows, db))
            jails = {row["run_id"]: row["jail"] for row in lake.query(JAILS).to_pylist()}
            lake.write("runs", exports.run_rows(db, jails))
            claims = partial(exports.report_rows, db)
            lake.refresh("zone_b_self_reported", exports.reports(db), claims)
        for part in loose & secret:
            lake.move(ITEMS, part, withheld, replace=True)
        for part in waiting - secret:
            withheld.move(ITEMS, part, lake, replace=False)
        lake.folder(ITEMS).compact(sorted((loose | waiting) - secret))
        rows_by_view = lake.write_database()
    deployment.duties.done("lake")
    return rows_by_view


def watermark(store: Store) -> str:
    with store.read() as tx:
        return exports.watermark(tx.connection)
