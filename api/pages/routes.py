"""Serves the public pages. Each page has one function, and reads one snapshot of the store."""

import re
from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, Response
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.routing import Match
from starlette.types import Scope

from api.dependencies import PlatformParam
from api.pages.charts import Axis
from api.pages.render import CSS, render
from api.pages.submission import submission_view
from prism_core.emission.credit import leaf_value
from prism_core.errors import Refusal
from prism_core.hotkeys import parse_hotkey
from prism_core.weights import seal
from prism_services.reporting.leaderboard import latest_payout, payout_of, ranked
from prism_services.runs.schedule import place_of

PAGE_ROWS, QUEUE_ROWS = 20, 10
FOR_PROGRAMS = re.compile(r"/(v1(/|$)|health$|metrics$|openapi\.json$)")

router = APIRouter(include_in_schema=False, default_response_class=HTMLResponse)


@router.get("/")
def leaderboard(request: Request, platform: PlatformParam, page: str = "1") -> Response:
    if (offset := _offset(page)) is None:
        return not_found(request)
    with platform.store.read() as tx:
        order = request.app.state.standings.of(tx)
        found = ranked(platform.settings, tx, order, limit=PAGE_ROWS, offset=offset)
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
        competition=platform.recipe.competition_id,
        offset=offset,
        page=int(page),
        has_more=len(order) > offset + PAGE_ROWS,
        margin=platform.settings.loss_margin,
    )


@router.get("/submissions")
def submissions(
    request: Request, platform: PlatformParam, page: str = "1", miner: str = ""
) -> Response:
    try:
        hotkey = parse_hotkey(miner) if miner else None
    except Refusal:
        return not_found(request, "That is not a hotkey.")
    if (offset := _offset(page)) is None:
        return not_found(request)
    with platform.store.read() as tx:
        found = tx.submissions.newest(miner_hotkey=hotkey, limit=PAGE_ROWS + 1, offset=offset)
    return _listing(request, "submissions", found, int(page), miner=hotkey)


@router.get("/submissions/{submission_id}")
def submission(request: Request, platform: PlatformParam, submission_id: str) -> Response:
    with platform.store.read() as tx:
        row = tx.submissions.find(submission_id)
        view = submission_view(platform, tx, row) if row else None
    if view is None:
        return not_found(request, "No submission has that id.")
    return render(request, "submission", 200, **view)


@router.get("/epochs")
def epochs(request: Request, platform: PlatformParam, page: str = "1") -> Response:
    if (offset := _offset(page)) is None:
        return not_found(request)
    with platform.store.read() as tx:
        known = map(tx.epochs.find, tx.epochs.numbers(PAGE_ROWS + 1, offset))
        found = [(each, each.seal and payout_of(each, each.seal)) for each in known if each]
    return _listing(request, "epochs", found, int(page))


@router.get("/epochs/{number}")
def epoch(request: Request, platform: PlatformParam, number: str) -> Response:
    with platform.store.read() as tx:
        found = tx.epochs.find(int(number)) if re.fullmatch("[0-9]{1,18}", number) else None
        leaves = tx.epochs.leaves(found.number) if found else []
    if found is None:
        return not_found(request, "No such epoch has been seen.")
    # Sealed afresh, because the stored seal covers older leaves while these await delivery.
    sealed = seal(leaves, found.metagraph.uids) if found.revision else None
    return render(
        request,
        "epoch",
        epoch=found,
        uids=found.metagraph.uids,
        leaves=sorted(leaves, key=lambda leaf: -leaf_value(leaf.outcome)),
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
