import html
import random
import re
import statistics
from urllib.parse import urljoin

import pytest
import sqlalchemy as sa

from api.pages import diff
from api.pages.charts import MAX_POINTS, curve_of
from api.pages.routes import PAGE_ROWS
from prism_core.audit import AuditReport, Flips, Gap
from prism_core.hotkeys import to_ss58
from prism_core.lifecycle import OPERATOR, Status
from prism_core.outcome import Score
from prism_core.scoring.anchors import builtin_anchor_sets
from prism_core.submission import Rental
from prism_resources.store.audits import AttemptFault, AuditOutcome
from prism_services.emission.leaves import compose_leaves
from prism_services.reporting.intervals import mean_accuracy_interval
from prism_services.reporting.leaderboard import field_of
from prism_services.runs.steps import fail
from prism_services.scoring.score import score_again
from tests.api.client import Client
from tests.api.pages_data import (
    ITEM,
    add_ended,
    add_measured,
    begin,
    fill,
    graded,
    measured,
    patch_of,
    set_patch,
)
from tests.support.rescoring import CLEAN
from tests.support.rows import ALICE, BOB, CAROL, add_row, add_scored

BROWSER = {"Accept": "text/html,*/*;q=0.8"}


def words(client, path):
    response = client.get(path)
    assert response.status_code == 200
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def test_what_can_be_paid_is_first_and_the_leaves_say_who_is_paid(platform, client):
    fill(platform)
    paid, barred = words(client, "/").split("What the labels mean")[0].split(" \N{EN DASH} around ")
    assert "Cannot be paid: it trained around the meter. 700,000" in barred
    assert "✕ not attested" in barred and "Hotkey is paid" not in barred
    # Agresti and Coull for 60 of 100: 62/104, give or take 1.96 * sqrt(62 * 42 / 104**3).
    assert "Hotkey is paid 100% 600,000 501,851 to 690,457 Sealed loss 1.0000 bits a byte" in paid
    assert "✓ jailed ✓ live ✓ attested ✕ not contamination-checked ✓ verified" in paid
    assert "profile dev · pack public_dev · reviewer test" in paid


def test_a_higher_score_stands_lower_with_the_reason_and_a_claim_says_so(platform, client):
    begin(platform)
    add_measured(platform, ALICE, measured(60), sealed_loss=1.0, label="better model")
    add_measured(platform, BOB, measured(70), sealed_loss=1.03, label="better score")
    claim = add_measured(platform, CAROL, measured(90), sealed_loss=None, label="a claim")
    board = words(client, "/")
    assert board.index("1 better model") < board.index("2 better score") < board.index("a claim")
    assert "higher than that of better model , but its sealed loss is 3.00% worse" in board
    assert "Cannot be paid: it is a claim, which the operator has not verified" in board
    assert "Claimed score" in words(client, f"/submissions/{claim}")


def test_leaves_that_are_not_delivered_pay_nobody_yet(platform, client):
    epoch = begin(platform)
    add_measured(platform, ALICE, measured(60))
    compose_leaves(platform, epoch)
    assert "Nobody. No epoch is sealed yet" in words(client, "/")
    assert "Who will be paid, once these leaves are delivered" in words(client, f"/epochs/{epoch}")


def test_neither_a_zero_nor_another_competition_is_ranked(platform, client):
    add_scored(platform.store, ALICE, Score(0))
    add_scored(platform.store, BOB, Score(900_000), profile="live")
    assert "Nobody has a score yet" in words(client, "/")


@pytest.mark.slow
def test_a_page_asks_the_store_for_as_much_however_many_rows_lie_beyond_it(platform, client):
    for n in range(1, PAGE_ROWS + 6):
        platform.chain.register(f"{n:064x}")
    begin(platform)
    asked = []

    def cost(hotkeys):
        for n in hotkeys:
            add_measured(platform, f"{n:064x}", measured(90 - n), label=f"entry-{n}.")
        asked.clear()
        assert words(client, "/").partition("Rank Submission")[2].count("entry-") == PAGE_ROWS
        return len(asked), sum("FROM run_metrics" in query for query in asked)

    with platform.store.read() as tx:
        sa.event.listen(
            tx.connection.engine, "before_cursor_execute", lambda *a: asked.append(a[2])
        )
    few, many = cost(range(1, PAGE_ROWS + 1)), cost(range(PAGE_ROWS + 1, PAGE_ROWS + 6))
    assert few == many and many[1] == PAGE_ROWS
    assert "Page 1 Next" in words(client, "/")
    assert re.search("21 entry-21.*25 entry-25.*Previous Page 2 Bars", words(client, "/?page=2"))


def test_the_interval_covers_the_true_mean_19_times_in_20():
    draw, rates = random.Random(0), (0.02, 0.3, 0.6)
    exams = ([[draw.random() < p for _ in range(40)] for p in rates] for _ in range(2000))
    covered = [lo <= statistics.fmean(rates) <= hi for lo, hi in map(mean_accuracy_interval, exams)]
    assert 0.93 < statistics.fmean(covered) < 0.975


def whole_battery():
    metrics = measured(60)
    for group in builtin_anchor_sets()[3].groups.values():
        for key in group.metrics:
            marks = {str(n): float(n < 30) for n in range(40)}
            metrics["battery"]["metrics"][key] = {"value": 0.75, "clusters": marks}
    return metrics


@pytest.mark.slow
def test_groups_have_intervals_and_say_that_their_anchors_are_placeholders(platform, client):
    begin(platform)
    page = words(client, f"/submissions/{add_measured(platform, ALICE, whole_battery())}")
    assert "That set is a placeholder" in page and "These do not count towards the score" in page
    point, low, high = map(float, re.search(r"G3 Recall (\S+) (\S+) to (\S+)", page).groups())
    assert low < point < high


def test_a_composite_score_takes_its_interval_from_the_stored_bootstrap(platform, client):
    submission_id = add_scored(platform.store, ALICE, Score(1))
    with platform.store.write() as tx:
        labels, composite = tx.submissions.get(submission_id).labels, {"composite": 0.5, "se": 0.01}
        tx.scores.record(
            submission_id, Score(483_550), mode="composite", labels=labels, composite=composite
        )
    assert "483,550 480,400 to 519,600 By another rule" in words(client, "/")


def test_a_zero_by_the_composite_names_its_gates(make_platform):
    platform = make_platform(scoring_mode="composite")
    begin(platform)
    page = words(Client(platform), f"/submissions/{add_measured(platform, ALICE, measured(60))}")
    assert "Gates that it failed" in page and "missing_group group g1" in page
    assert "G1 Bits per byte not examined" in page


def test_cost_and_audit_are_shown_without_the_operators_error(platform, client):
    submission_id = fill(platform)["paid"]
    rental = Rental(
        provider_pod_id="p", gpu="B200", gpu_count=4, usd_per_hour=20, image="i", rented_at_ms=0
    )
    flips = Flips(gained=2, lost=1)
    gap = Gap(items=900, flips=flips, far_flips=flips, loss_gains={})
    report = AuditReport(pod_manifest_sha256="", pod_gap=gap)
    passed = AuditOutcome(score_before=1, score=1, review=CLEAN, report=report)
    with platform.store.write() as tx:
        run = tx.runs.update(tx.runs.latest(submission_id).id, rental=rental, cost_usd=81.5)
        for ending in (("faulted", AttemptFault(error="host-7")), ("passed", passed)):
            tx.audits.update(tx.audits.open(submission_id, run.id, retrain=False).id, *ending)
    page = words(client, f"/submissions/{submission_id}")
    assert re.search(r"\$81.50 4 . B200 at \$20.00 an hour", page)
    assert "Of 900 answers, 2 were right only on the pod" in page and "host-7" not in page


def test_a_patch_is_withheld_while_it_can_still_run(platform, client):
    with platform.store.write() as tx:
        submission_id = add_row(tx)
        set_patch(tx, submission_id, ["my_idea = 1"])
    assert "my_idea" not in words(client, f"/submissions/{submission_id}")
    with platform.store.write() as tx:
        fail(tx, tx.submissions.get(submission_id), OPERATOR, "no jail", retry=False)
    page = words(client, f"/submissions/{submission_id}")
    assert "Why it failed no jail" in page and "my_idea" not in page
    with platform.store.write() as tx:
        tx.submissions.update(submission_id, status=Status.TERMINATED)
    assert "my_idea" in words(client, f"/submissions/{submission_id}")


def test_no_page_names_an_item_or_the_seed(make_platform, database_url):
    client = Client(platform := make_platform(database_url=database_url))
    paths = [f"/submissions/{each}" for each in fill(platform).values()]
    with platform.store.read() as tx:
        seed, epoch = tx.rounds.current().seed.hex(), tx.epochs.newest().number
    paths += ["/rules", "/submissions?q=%00", "/compare?a=around&b=WWW"]
    for path in ("/", "/submissions", "/epochs", f"/epochs/{epoch}", *paths):
        page = client.get(path)
        assert page.status_code == 200 and seed not in page.text and ITEM not in page.text
        assert page.headers["content-security-policy"].startswith("default-src 'none'")


def test_a_hotkeys_submissions_are_listed_alone(platform, client):
    fill(platform)
    page = words(client, f"/submissions?miner={to_ss58(BOB)}")
    assert "around" in page and "patient" not in page


def test_a_browser_gets_a_page_for_what_is_not_there_and_a_program_the_envelope(client):
    for path in (
        "/a/b", "/submissions/%00", "/submissions/beef", "/submissions?miner=x",
        "/submissions?page=2",
        "/epochs/7", f"/epochs/{'9' * 30}", "/epochs?page=-1", "/?page=0", "/?page=2", "/?page=x",
    ):  # fmt: skip
        response = client.get(path, headers=BROWSER)
        assert response.status_code == 404 and "<h1>Not found</h1>" in response.text, path
    for response in (
        client.get("/a/b"),
        client.post("/a/b", headers=BROWSER),
        client.get("/v1/nothing", headers=BROWSER),
    ):
        assert (response.status_code, response.json()["code"]) == (404, "not_found")
    assert client.get("/health", headers=BROWSER).json()["status"] == "ok"
    assert not {"/", "/epochs", "/{path}"} & client.get("/openapi.json").json()["paths"].keys()


def test_a_diff_numbers_the_patched_file_and_shows_what_would_be_invisible():
    patch = "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -7,2 +7,2 @@\n same\n--- old\n+new\u202e\n"
    assert diff.diff_of(patch.encode()).files[0].lines[1:] == [
        ("same", 7, " same"),
        ("deleted", None, "--- old"),
        ("added", 8, "+new<U+202E>"),
    ]


def test_a_long_diff_is_cut_and_still_names_every_file():
    shown = diff.diff_of(patch_of(["x"] * diff.MAX_LINES, "a.py") + patch_of(["y"], "b.py"))
    assert shown.is_cut
    assert [(f.path, len(f.lines)) for f in shown.files] == [("a.py", diff.MAX_LINES), ("b.py", 0)]


@pytest.mark.parametrize(
    "losses", [[0, 0], [5, 5, 5], [1e308, -1e308, 2, None, 1], [-3, 1e-300], [1] * 5000 + [9, 1, 1]]
)
def test_any_reported_losses_stay_inside_the_chart(losses):
    curve = curve_of(list(enumerate(losses)))
    [points] = curve.lines
    assert all(0 <= curve.x.at(x) <= 100 and 0 <= curve.y.at(y) <= 100 for x, y in points)
    assert len(points) <= MAX_POINTS + 2 and len(curve.y.ticks) <= 7
    assert max(y for _, y in points) == max(y for y in losses if y is not None and y < 1e9)


def test_an_entrys_page_explains_its_score_in_order(platform, client):
    begin(platform)
    leader = add_measured(platform, ALICE, graded(1), 1.0, label="ahead")
    second = add_measured(platform, BOB, graded(0, unanswered=3), 1.1)
    page = words(client, f"/submissions/{second}")
    told = [
        "Score 382,500 The score is the mean of the accuracies below",
        "This entry Leader Chance HellaSwag Finish an everyday scene 27.0% 37.0% 25.0%",
        "Mean 38.25% 48.25% 31.25%",
        "Rank 2 of 2",
        "the leader, ahead : this entry's sealed loss is 10.00% higher than 1.0000",
        "its score is 100,000 lower",
        "Verified The operator's own compute",
        "This entry ends at 1.0999 Leader ends at 0.9999",
        "Batches 99.2% 19,850 of 20,000 Time 62.5% 2.5 hours of 4 hours",
        "It left 3 of the exam's items unanswered",
        "Other measurements These do not count towards the score",
        "self-reported",
    ]
    places = [page.index(each) for each in told]
    assert places == sorted(places) and "G2" not in page
    page = words(client, f"/submissions/{leader}")
    assert "Rank 1 of 2" in page and "Runner-up" in page and "9.09% lower than 1.1000" in page


def test_the_best_loss_over_time_holds_only_verified_records_and_survives_a_rescoring(platform):
    begin(platform)
    for hotkey, loss in [(ALICE, 1.2), (BOB, 1.3), (CAROL, 1.1)]:
        last = add_measured(platform, hotkey, measured(60), loss)
    add_measured(platform, BOB, measured(60, attested=False), 0.5)
    add_measured(platform, BOB, measured(60), None)
    with platform.store.write() as tx:
        bests = field_of(platform.settings, tx).bests
        score_again(tx, bests[0].submission.id, sealed_loss=1.2)
        assert field_of(platform.settings, tx).bests == bests
    assert [best.loss for best in bests] == [1.2, 1.1] and bests[-1].submission.id == last
    assert "The lowest sealed loss is 1.1000" in words(Client(platform), "/")


def test_a_search_finds_by_id_hotkey_or_label_and_takes_its_text_as_text(
    make_platform, database_url
):
    client = Client(platform := make_platform(database_url=database_url))
    with platform.store.write() as tx:
        ids = [
            add_row(tx, hotkey, label=label)
            for hotkey, label in [(ALICE, "100% Muon"), (BOB, "a_b"), (CAROL, "axb \\ <i>")]
        ]
    address = to_ss58(BOB)
    for text, expected in {
        "muon": [0], "%": [0], "_": [1], "a_b": [1], "\\": [2], "<i>": [2], "\0": [], "' or 1": [],
        ids[2][:6].upper(): [2], f" 0x{ALICE} ": [0], CAROL[:8]: [2], "5zzz": [], "5111": [],
        address: [1], address[:5]: [1], f"{address[:6]}…{address[-6:]}": [1],
    }.items():  # fmt: skip
        page = client.get("/submissions", params={"q": text}).text
        assert [n for n, id in enumerate(ids) if f"submissions/{id}" in page] == expected, text
        assert "<i>" not in page
    assert "at most 200 characters" in client.get(f"/submissions?q={'x' * 201}").text


def test_the_next_page_of_a_search_keeps_its_text(platform, client):
    with platform.store.write() as tx:
        for label in ["other", *["a&b #1"] * (PAGE_ROWS + 1)]:
            add_row(tx, label=label)
    first = client.get("/submissions", params={"q": "a&b #"}).text
    second = words(client, html.unescape(re.search('rel="next" href="\\.([^"]*)', first)[1]))
    assert second.count("a&b #1") == 1 and "other" not in second


def test_short_ids_and_trailing_slashes_resolve_with_no_redirect(platform):
    client, ids = Client(platform, follow_redirects=False), fill(platform)
    short = f"/submissions/{ids['queued'][:8].upper()}"
    for path in ("/rules", "/submissions", "/compare", "/epochs", "/epochs/1", short):
        assert words(client, f"{path}/") == words(client, path)
        link = re.search('stylesheet" href="([^?]*)', client.get(f"{path}/").text)[1]
        assert urljoin(f"http://gateway/prefix{path}/", link) == "http://gateway/prefix/pages.css"
    assert ids["queued"] in words(client, short)
    with platform.store.write() as tx:
        add_row(tx, id=ids["queued"][:8] + "0" * 56, label="twin")
    assert re.search("twin.*patient", words(client, short))


def test_a_list_and_an_epoch_say_which_entry_has_no_score_and_why(platform, client):
    epoch = begin(platform)
    add_ended(platform, ALICE, None)
    add_ended(platform, BOB, OPERATOR)
    with platform.store.write() as tx:
        add_row(tx, CAROL, status=Status.RUNNING)
    compose_leaves(platform, epoch)
    for page in (words(client, "/submissions"), words(client, f"/epochs/{epoch}")):
        assert "Rejected: score 0" in page and "Failed: no score" in page
        assert "Running: no score yet" in page


def test_a_comparison_shows_tasks_curves_and_only_public_patches(platform, client):
    begin(platform)
    a = add_measured(platform, ALICE, graded(0), 1.1, label="run")
    b = add_measured(platform, BOB, graded(1), 1.0, label="run 2")
    private = add_ended(platform, CAROL, OPERATOR)
    with platform.store.write() as tx:
        for id, rate in ((a, "slow"), (b, "fast"), (private, "secret")):
            set_patch(tx, id, ["shared = 1", f"rate = {rate}"])
    page = words(client, f"/compare?a=run&b={b[:8]}")
    assert "scene 27.0% 37.0% 25.0%" in page and "A ends at 1.0999 B ends at 0.9999" in page
    assert "Only in A +rate = slow Only in B +rate = fast" in page and "shared" not in page
    for query in (f"a={a}&b={private}", f"a={private}&b={a}", f"a={private}&b={private}"):
        page = words(client, f"/compare?{query}")
        assert "compared once both are public" in page and "secret" not in page
    assert "make the same changes" in words(client, f"/compare?a={a}&b={a}")
    page = words(client, "/compare?a=ru&b=nothing")
    assert "Several entries match" in page and "No entry matches" in page


def test_patches_are_compared_by_file_and_within_a_limit():
    a, b = patch_of(["x", "y"], "a.py"), patch_of(["y", "x"], "a.py")
    assert diff.differences(a, b).files == [("a.py", ([], []))]
    found = diff.differences(a, a + patch_of(["z"] * (diff.MAX_LINES + 1), "b.py"))
    [(path, (first, second))] = found.files
    assert (found.same, path, first, len(second)) == (["a.py"], "b.py", None, diff.MAX_LINES)
    assert found.is_cut


def test_downloads_are_linked_once_they_are_served(platform, client):
    ids = fill(platform)
    path = f"/submissions/{ids['paid']}"
    assert "/zip" not in client.get(path).text and "not public yet" in words(client, path)
    with platform.store.write() as tx:
        tx.rounds.reveal(tx.rounds.current().number)
    assert f"v1{path}/export" in client.get(path).text
    for page, file in ((path, "zip"), ("/epochs/1", "record"), ("/rules", "record")):
        link = re.search(f'href="([^"]*/{file})"', client.get(page).text)[1]
        assert client.get(urljoin(page, link)).status_code == 200
    assert "/zip" not in client.get(f"/submissions/{ids['queued']}").text
