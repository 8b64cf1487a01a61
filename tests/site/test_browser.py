"""The built site in headless Chromium, with no network. `make test-site` runs this."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

import pytest
from playwright.sync_api import expect, sync_playwright

import modellens as ml
from book._tools.execute import BUILD

SITE, MATHJAX = BUILD / "html", BUILD / "node_modules/mathjax"
PAGES = sorted(
    path.relative_to(SITE).as_posix() for path in SITE.glob("book/**/*.html")
)
CAMEL = "book/patching/06_camel.html"


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def browser():
    found = shutil.which("chromium") or shutil.which("google-chrome")
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=SITE)) as server,
        sync_playwright() as playwright,
    ):
        threading.Thread(target=server.serve_forever).start()
        home = f"http://127.0.0.1:{server.server_port}/"
        yield partial(
            playwright.chromium.launch(executable_path=found).new_page, base_url=home
        )
        server.shutdown()


@pytest.fixture(params=[1280, 390], ids=["desktop", "phone"])
def page(browser, request):
    page, problems = browser(viewport={"width": request.param, "height": 800}), []

    def answer(route):
        url = route.request.url
        if "/npm/mathjax@3/" in url:
            return route.fulfill(path=MATHJAX / url.partition("mathjax@3/")[2])
        problems.append(f"A request for {url}")
        return route.abort()

    page.route(lambda url: urlparse(url).hostname != "127.0.0.1", answer)
    page.on("pageerror", lambda error: problems.append(error.message))
    page.on("response", lambda response: response.ok or problems.append(response.url))
    yield page
    page.close()
    # The theme declares this twice on every page, to no effect.
    assert [each for each in problems if "THEBE_JS_URL" not in each] == []


@pytest.mark.parametrize("path", PAGES)
def test_a_page_fits_and_has_no_broken_link_image_or_formula(page, path):
    page.goto(path)
    page.evaluate("window.MathJax?.startup?.promise")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator("mjx-merror, .math:not(:has(mjx-container))").count() == 0
    assert "$" not in page.evaluate(
        "[...document.querySelectorAll('article p')].map(p => p.innerText).join()"
    )
    assert page.evaluate(
        "[...document.images].every(image => image.naturalWidth && image.alt)"
    )
    for link in page.evaluate(
        "[...document.querySelectorAll('article a')].map(a => a.href)"
    ):
        if (url := urlparse(link)).hostname == "127.0.0.1":
            target = (SITE / unquote(url.path[1:])).read_text("utf-8")
            assert not url.fragment or f'id="{unquote(url.fragment)}"' in target, link


def test_the_menu_and_the_next_button_lead_to_chapters(page):
    page.goto("index.html")
    page.wait_for_url("**/welcome.html")
    if page.viewport_size["width"] < 900:
        page.locator(".primary-toggle:visible").first.click()
    page.locator(".bd-links").get_by_text("6. CAMEL").click()
    page.wait_for_url(f"**/{CAMEL}")
    page.locator("a.right-next").click()
    expect(page.locator("article h1")).to_contain_text("7. Why it works")


def test_search_finds_a_chapter(page):
    page.goto("search.html?q=halo")
    expect(page.locator("ul.search")).to_contain_text("15. Waterbirds")


def test_answers_and_solutions_are_folded_until_opened(page):
    page.goto(CAMEL)
    for fold in ("article details:not([class])", ".tag_solution details"):
        summary, content = page.locator(fold).first.locator("> *").all()[:2]
        expect(content).to_be_hidden()
        summary.click()
        expect(content).to_be_visible()


def test_the_slider_shows_the_stored_runs(page):
    page.goto("book/reference/explorer.html")
    runs = ml.results.load("correlation").query("method == 'erm'")
    for correlation, level in runs.groupby("correlation"):
        expect(page.locator("#explorer output")).to_contain_text(f"{correlation}:")
        shown = (
            page.locator("#explorer figure").nth(1).locator("data").first.inner_text()
        )
        assert float(shown) == pytest.approx(
            100 * level["accuracy even/zigzag"].mean(), abs=0.11
        )
        page.locator("#explorer input").press("ArrowRight")


@pytest.mark.parametrize("part", [1, 2, 3, 4])
def test_every_slide_fits_its_screen_and_the_keys_turn_them(page, part):
    page.goto(f"course/slides/part-{part}.html")
    page.evaluate("MathJax.startup.promise")
    overflowing = """[...document.querySelectorAll('section')]
        .filter(s => s.scrollHeight > s.clientHeight || s.scrollWidth > s.clientWidth)
        .map(s => s.innerText)"""
    assert page.evaluate(overflowing) == []
    page.keyboard.press("ArrowRight")
    expect(page.locator("section").nth(1)).to_be_in_viewport(ratio=0.99)
