"""The pages in Chromium, behind a gateway that strips its prefix."""

import contextlib
import shutil
import socket
import threading

import pytest
import uvicorn
from playwright.sync_api import sync_playwright

from api.app import create_app
from prism_resources.platform import Platform
from prism_resources.settings import Settings
from tests.api.pages_data import FILE, HTML, LABEL, SOURCE, crowd, fill
from tests.conftest import skip_outside_ci

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("chromium")]

PREFIX = "/challenge/prism"
PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
OPEN_ALL = "document.querySelectorAll('details').forEach(each => each.open = true)"
LOWEST_CONTRAST = """() => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(c => c / 255)
    .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = node => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour == 'rgba(0, 0, 0, 0)' ? behind(node.parentElement) : light(colour);
  };
  const ratios = [...document.body.querySelectorAll('*')]
    .filter(node => [...node.childNodes].some(c => c.nodeType == 3 && c.data.trim()))
    .map(node => light(getComputedStyle(node).color) / behind(node));
  return [Math.min(...ratios.map(r => Math.max(r, 1 / r))), behind(document.body)];
}"""
SIDEWAYS = """[document.documentElement, ...document.querySelectorAll('.card, table, pre')]
  .filter(node => node.scrollWidth > node.clientWidth + 1).map(node => node.outerHTML.slice(0, 80))
"""


@contextlib.contextmanager
def served(platform):
    app = create_app(platform)

    async def gateway(scope, receive, send):
        path = scope["path"].removeprefix(PREFIX) if scope["path"].startswith(PREFIX) else "/v1/no"
        await app({**scope, "path": path, "raw_path": path.encode()}, receive, send)

    server = uvicorn.Server(uvicorn.Config(gateway, lifespan="off", log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}{PREFIX}/"
        finally:
            server.should_exit = True
            thread.join()
            platform.store.close()


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        skip_outside_ci("needs chromium on the PATH")
    with sync_playwright() as playwright:
        loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=[loopback_only])


@pytest.fixture(scope="module")
def urls(tmp_path_factory, dev_corpus):
    empty, filled, crowded = (
        Platform(
            Settings(
                home=tmp_path_factory.mktemp("pages"),
                dataset_path=dev_corpus,
                dev_epoch_seconds=3600,
            )
        )
        for _ in range(3)
    )
    ids, many = fill(filled), crowd(crowded)
    with served(empty) as nothing, served(filled) as root, served(crowded) as busy:
        yield {
            "board": root,
            "submissions": f"{root}submissions",
            "epochs": f"{root}epochs",
            "epoch": f"{root}epochs/1",
            "missing": f"{root}no/such/page",
            **{name: f"{root}submissions/{id}" for name, id in ids.items()},
            "rules": f"{root}rules",
            "comparison": f"{root}compare?a={ids['paid']}&b={ids['unattested']}",
            **{f"busy {path}": busy + path for path in ("", "submissions", "epochs/1")},
            **{
                name: f"{busy}submissions/{many[name][:8]}/"
                for name in ("muon run 1", "disqualified", "own fault", "running")
            },
            **{f"empty {path}": nothing + path for path in ("", "submissions", "epochs")},
        }


@pytest.fixture
def open_page(browser):
    """Whatever a test does, no page may ask another origin or break its own security policy."""
    asked, complaints = [], []
    with contextlib.ExitStack() as stack:

        def opened(**options):
            page = stack.enter_context(browser.new_context(**options)).new_page()
            page.on("request", lambda request: asked.append(request.url))
            page.on("console", lambda message: complaints.append(message.text))
            return page

        yield opened
    assert asked and all(url.startswith("http://127.0.0.1:") and PREFIX in url for url in asked)
    assert [text for text in complaints if "404" not in text] == []


def text_of(page, url):
    page.goto(url)
    return " ".join(page.inner_text("main").split())


@pytest.mark.parametrize("options", [{}, PHONE], ids=["desktop light", "phone dark"])
def test_every_page_fits_is_legible_and_has_its_landmarks(open_page, urls, options):
    page = open_page(**options)
    for name, url in urls.items():
        assert page.goto(url).status == (404 if name == "missing" else 200)
        page.evaluate(OPEN_ALL)
        contrast, background = page.evaluate(LOWEST_CONTRAST)
        assert contrast >= 4.5 and (background < 0.1) == bool(options), name
        assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
        assert page.evaluate(SIDEWAYS) == [], name
        assert "`" not in page.inner_text("body"), name
        assert page.get_by_role("link", name="Rules", exact=True).is_visible(), name
        assert page.locator("body > header, header nav, main, main h1, body > footer").count() == 5
        assert page.locator("script, img").count() == 0, name


def test_an_empty_competition_looks_empty(open_page, urls):
    page = open_page(java_script_enabled=False)
    board = text_of(page, urls["empty "])
    assert "This is a dev run" in board and "Read the rules and enter" in board
    assert "the whole emission burns" in board and page.locator("table").count() == 0
    assert "Nothing has been submitted" in text_of(page, urls["empty submissions"])
    assert "No epoch has been seen" in text_of(page, urls["empty epochs"])


def test_html_in_a_label_a_patch_or_a_reason_is_shown_as_text(open_page, urls):
    page = open_page()
    board = text_of(page, urls["board"])
    assert LABEL in board and f"Number 1 in line. Waiting for a free pod {HTML}." in board
    page.get_by_role("link", name=LABEL).first.click()
    page.wait_for_url(urls["paid"])
    assert page.title() == f"{LABEL} · PRISM"
    assert page.locator(".diff .added").all_inner_texts() == [f"+{line}" for line in SOURCE]
    assert "self-reported" in page.locator("figcaption").last.inner_text()
    assert page.get_by_role("img", name="Loss from 4 at step 0 to 2 at step 3").is_visible()


def test_a_rejection_leads_to_its_line(open_page, urls):
    page = open_page()
    assert f"Why it was rejected {FILE}:2 It says {HTML}." in text_of(page, urls["rejected"])
    page.get_by_role("link", name=f"{FILE}:2").click()
    assert page.inner_text(":target") == f"+{SOURCE[1]}"


def test_the_keyboard_alone_searches_and_compares(open_page, urls):
    page = open_page(**PHONE)
    page.goto(urls["epochs"])
    focused, keys = page.locator(":focus"), page.keyboard
    keys.press("Tab")
    assert focused.inner_text() == "Skip to the content" and focused.bounding_box()["y"] >= 0
    for _ in range(6):
        keys.press("Tab")
    assert focused.evaluate("node => getComputedStyle(node).outlineWidth") == "2px"
    keys.type("around\n")
    page.wait_for_url(f"{urls['submissions']}?q=around")
    assert page.locator(".entries li").count() == 1
    for key in ("Tab", "Enter", "Tab", "Enter"):
        keys.press(key)
    page.wait_for_url("**/compare")
    for key in ("Tab", "Enter", "Tab"):
        keys.press(key)
    keys.type("around")
    keys.press("Tab")
    keys.type("turned away\n")
    page.get_by_text("The patches make the same changes").wait_for()
