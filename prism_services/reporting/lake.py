"""Copies what has changed in the store into the lake. A run's items are written when it is graded.

Whoever knows what a model answered can read the key off its marks, and a miner knows that of their
own. So the items of a private slice wait outside the lake for as long as the slice is in use.
"""

import logging
from functools import partial

from pydantic import ValidationError

from prism_core.errors import OperatorFault
from prism_core.record import Record
from prism_resources.deployment import Deployment
from prism_resources.files import write_file
from prism_resources.store import Store, exports

RECEIPT = ".published.json"

log = logging.getLogger(__name__)


class Receipt(Record):
    """What the last publication left. A view that it does not vouch for is written whole."""

    change: exports.Change
    fingerprints: dict[str, str]


def publish(deployment: Deployment) -> dict[str, int]:
    """Brings the views up to one snapshot of the store, and returns each one's number of rows.

    It waits for any publication that is under way, in whichever process.
    """
    # Imported late: every Dagster run imports this module, and few need DuckDB or pandas.
    from pyarrow import ArrowInvalid

    with deployment.home.lock("lake"):
        _set_aside_damaged(deployment, read_rows=False)
        try:
            rows_by_view = _publish(deployment)
        except (OperatorFault, ArrowInvalid, OSError):
            if not _set_aside_damaged(deployment, read_rows=True):
                raise
            rows_by_view = _publish(deployment)
    deployment.duties.done("lake")
    return rows_by_view


def watermark(store: Store) -> str:
    """Returns a text that changes whenever the lake needs a publication."""
    with store.read() as tx:
        return _text(exports.newest_change(tx.connection))


def published_watermark(deployment: Deployment) -> str | None:
    """Returns the watermark of the last publication, or None if that lacked any of the views."""
    receipt = _receipt(deployment)
    if receipt is None or exports.SOURCES.keys() - receipt.fingerprints.keys():
        return None
    return _text(receipt.change)


def _publish(deployment: Deployment) -> dict[str, int]:
    from prism_resources.lake import ITEMS

    lake, withheld, last = deployment.lake, deployment.withheld_lake, _receipt(deployment)
    fingerprints = {view: lake.fingerprint(view) for view in exports.SOURCES}
    # Listed before the store is read, so that it knows the exam of every one of them.
    loose, waiting = set(lake.folder(ITEMS).loose()), set(withheld.folder(ITEMS).loose())
    with deployment.store.read() as tx:
        db = tx.connection
        secret = exports.on_a_slice_in_use(db) if loose or waiting else set()
        newest = exports.newest_change(db)
        changed = exports.changed_since(db, last.change) if last else None
        for view, source in exports.SOURCES.items():
            if last and changed and last.fingerprints.get(view) == fingerprints[view]:
                if not (keys := changed[view]):
                    continue
            else:
                log.info("the lake's view %s is being written whole", view)
                keys = list(dict.fromkeys([*lake.keys(view), *source.keys(db)]))
            lake.refresh(view, keys, partial(source.rows, db), keys_a_file=source.keys_a_file)
            fingerprints[view] = lake.fingerprint(view)
    for part in loose & secret:
        lake.move(ITEMS, part, withheld, replace=True)
    for part in waiting - secret:
        withheld.move(ITEMS, part, lake, replace=False)
    lake.folder(ITEMS).compact(sorted((loose | waiting) - secret))
    rows_by_view = lake.write_database()
    receipt = Receipt(change=newest, fingerprints=fingerprints)
    write_file(lake.root / RECEIPT, receipt.model_dump_json().encode())
    with deployment.store.write() as tx:
        exports.forget_before(tx.connection, newest)
    return rows_by_view


def _set_aside_damaged(deployment: Deployment, *, read_rows: bool) -> bool:
    """Names each damaged file in the log, and returns whether there was any."""
    from prism_resources.lake import ITEMS, VIEWS

    found = False
    for view in VIEWS:
        for path in deployment.lake.folder(view).set_aside_damaged(read_rows=read_rows):
            outcome = "restore it from a backup" if view == ITEMS else "it is written again"
            log.error("a file of the lake was damaged or lost: %s; %s", path, outcome)
            found = True
    return found


def _receipt(deployment: Deployment) -> Receipt | None:
    try:
        return Receipt.model_validate_json((deployment.home.lake / RECEIPT).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def _text(change: exports.Change) -> str:
    return f"{change.id}-{abs(change.stamp):x}"
