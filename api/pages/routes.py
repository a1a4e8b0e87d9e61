"""Serves the public pages. Each page has one function, and reads one snapshot of the store."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, Response
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.routing import Match
from starlette.types import Scope

from api.dependencies import PlatformParam
from api.pages.charts import Axis, record_chart
from api.pages.render import CSS, render
from api.pages.rules import rules_view
from api.pages.submission import comparison_view, submission_view
from prism_core.emission.credit import leaf_value
from prism_core.errors import Refusal
from prism_core.hotkeys import parse_hotkey
from prism_core.intake.limits import MAX_LABEL_CHARS
from prism_core.outcome import value_of
from prism_core.submission import Json, Submission
from prism_core.weights import seal
from prism_resources.clock import now_ms
from prism_resources.store import Transaction
from prism_resources.store.browsing import Browsing
from prism_services.reporting.leaderboard import (
    Field,
    KeptStandings,
    latest_payout,
    payout_of,
    ranked,
)
from prism_services.reporting.search import search, with_id
from prism_services.runs.schedule import place_of

PAGE_ROWS, QUEUE_ROWS, CANDIDATES = 20, 10, 8
FOR_PROGRAMS = re.compile(r"/(v1(/|$)|health$|metrics$|openapi\.json$)")

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)


def _page(path: str) -> Callable[[Callable[..., Response]], Callable[..., Response]]:
    """Serves a page with and without a trailing slash, so that no gateway must relay a redirect."""
    return lambda show: router.get(path)(router.get(f"{path}/")(show))


@router.get("/")
def leaderboard(request: Request, platform: PlatformParam, page: str = "1") -> Response:
    if (offset := _offset(page)) is None:
        return not_found(request)
    with platform.store.read() as tx:
        field = _field(request, tx)
        found = ranked(platform.settings, tx, field.order, limit=PAGE_ROWS, offset=offset)
        unfinished = tx.submissions.unfinished(QUEUE_ROWS + 1)
        queue = [(row, place_of(tx, row)) for row in unfinished[:QUEUE_ROWS]]
        payout = latest_payout(tx)
    if offset and not found:
        return not_found(request)
    return render(
        request,
        "leaderboard",
        entries=found,
        axis=Axis.around(x for each in found for x in (each.score, *(each.interval or ()))),
        payout=payout,
        queue=queue,
        queue_is_cut=len(unfinished) > QUEUE_ROWS,
        offset=offset,
        page=int(page),
        has_more=len(field.order) > offset + PAGE_ROWS,
        field=field,
        progress=record_chart([(best.at_ms, best.loss) for best in field.bests], now_ms()),
    )


@_page("/rules")
def rules(request: Request, platform: PlatformParam) -> Response:
    return render(request, "rules", 200, **rules_view(platform))


@_page("/submissions")
def submissions(
    request: Request, platform: PlatformParam, page: str = "1", miner: str = "", q: str = ""
) -> Response:
    if len(text := q.strip()) > MAX_LABEL_CHARS:
        return not_found(request, f"A search has at most {MAX_LABEL_CHARS} characters.")
    try:
        hotkey = parse_hotkey(miner) if miner else None
    except Refusal:
        return not_found(request, "That is not a hotkey.")
    if (offset := _offset(page)) is None:
        return not_found(request)
    with platform.store.read() as tx:
        found = (
            search(tx, text, limit=PAGE_ROWS + 1, offset=offset)
            if text
            else tx.submissions.newest(miner_hotkey=hotkey, limit=PAGE_ROWS + 1, offset=offset)
        )
    return _listing(request, "submissions", found, int(page), miner=hotkey, query=text)


@_page("/submissions/{submission_id}")
def submission(request: Request, platform: PlatformParam, submission_id: str) -> Response:
    with platform.store.read() as tx:
        found = with_id(tx, submission_id, PAGE_ROWS + 1)
        is_one = len(found) == 1
        view = submission_view(platform, tx, found[0], _field(request, tx)) if is_one else None
    if view is not None:
        return render(request, "submission", 200, **view)
    if found:
        return _listing(request, "submissions", found, 1, miner=None, query=submission_id)
    return not_found(request, "No submission has that id. A short id needs four digits or more.")


@_page("/compare")
def compare(request: Request, platform: PlatformParam, a: str = "", b: str = "") -> Response:
    """Compares two submissions, each named by anything that a search finds it alone by."""
    asked = [text.strip()[:MAX_LABEL_CHARS] for text in (a, b)]
    view: Json = {"sides": None}
    with platform.store.read() as tx:
        found = [_candidates(tx, text) if text else [] for text in asked]
        if all(len(rows) == 1 for rows in found):
            view = comparison_view(tx, found[0][0], found[1][0], _field(request, tx))
    return render(request, "compare", 200, asked=asked, found=found, **view)


def _candidates(tx: Transaction, text: str) -> list[Submission]:
    found = with_id(tx, text, CANDIDATES) or search(tx, text, limit=CANDIDATES)
    return [row for row in found if row.label == text] or found


def _field(request: Request, tx: Transaction) -> Field:
    kept: KeptStandings = request.app.state.standings
    return kept.of(tx)


@_page("/epochs")
def epochs(request: Request, platform: PlatformParam, page: str = "1") -> Response:
    if (offset := _offset(page)) is None:
        return not_found(request)
    with platform.store.read() as tx:
        known = map(tx.epochs.find, tx.epochs.numbers(PAGE_ROWS + 1, offset))
        found = [(each, each.seal and payout_of(each, each.seal)) for each in known if each]
    return _listing(request, "epochs", found, int(page))


@_page("/epochs/{number}")
def epoch(request: Request, platform: PlatformParam, number: str) -> Response:
    with platform.store.read() as tx:
        found = tx.epochs.find(int(number)) if re.fullmatch("[0-9]{1,18}", number) else None
        if found is None:
            return not_found(request, "No such epoch has been seen.")
        leaves, browsing = tx.epochs.leaves(found.number), Browsing(tx.connection)
        entries = browsing.last_entries([leaf.hotkey for leaf in leaves], found.number)
        has_record = browsing.has_record(found)
    scores = {hotkey: value_of(row.outcome) or 0 for hotkey, row in entries.items()}
    # Sealed afresh, because the stored seal covers older leaves while these await delivery.
    sealed = seal(leaves, found.metagraph.uids) if found.revision else None
    return render(
        request,
        "epoch",
        epoch=found,
        uids=found.metagraph.uids,
        leaves=sorted(
            leaves, key=lambda leaf: (-leaf_value(leaf.outcome), -scores.get(leaf.hotkey, -1))
        ),
        has_record=has_record,
        entries=entries,
        seal=sealed,
        payout=sealed and payout_of(found, sealed),
    )


@router.get("/pages.css")
def stylesheet() -> Response:
    """Serves the stylesheet. Links to it carry its hash, so browsers may cache it."""
    return Response(CSS, media_type="text/css", headers={"Cache-Control": "max-age=86400"})


def not_found(request: Request, why: str = "There is no page at this address.") -> Response:
    return render(request, "not_found", status=404, why=why)


class _BrowsersOnly(APIRoute):
    """Matches only a browser's GET, so that programs keep the API's own 404 or 405."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if scope.get("method") != "GET" or FOR_PROGRAMS.match(path):
            return Match.NONE, {}
        wants_html = "text/html" in Headers(scope=scope).get("accept", "")
        return super().matches(scope) if wants_html else (Match.NONE, {})


def _unknown(request: Request) -> Response:
    return not_found(request)


router.add_api_route("/{path:path}", _unknown, route_class_override=_BrowsersOnly)


def _offset(page: str) -> int | None:
    return (int(page) - 1) * PAGE_ROWS if re.fullmatch("[1-9][0-9]{0,5}", page) else None


def _listing(
    request: Request, name: str, found: Sequence[object], page: int, **more: Any
) -> Response:
    """Renders one page of a list. `found` holds an extra row if another page follows."""
    if page > 1 and not found:
        return not_found(request)
    has_more = len(found) > PAGE_ROWS
    return render(request, name, rows=found[:PAGE_ROWS], page=page, has_more=has_more, **more)
