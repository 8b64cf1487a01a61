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
CAMEL = "book/patching/07_camel.html"
FIRST = "book/seeing/01_right_for_the_wrong_reason.html"
#: The text of whatever is cut off at the side, with no sign that it scrolls.
CUT_OFF = """[...document.querySelectorAll('article *')]
    .filter(box => box.scrollWidth > box.clientWidth + 1)
    .filter(box => !box.closest('mjx-container'))
    .filter(box => getComputedStyle(box).overflowX != 'visible')
    .filter(box => box.checkVisibility() && !box.matches('.scrolls.has-more'))
    .map(box => box.innerText)"""
NEXT_FRAME = (
    "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
)

expect.set_options(timeout=30_000)  # the API page is slow to lay out on a busy machine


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


@pytest.fixture(params=[1366, 375], ids=["laptop", "phone"])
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
    assert problems == []


@pytest.mark.parametrize("path", PAGES)
def test_a_page_fits_and_has_no_broken_link_image_or_formula(page, path):
    page.goto(path)
    page.evaluate("window.MathJax?.startup?.promise")
    page.evaluate("document.fonts.ready")  # MathJax's own, which set a formula's width
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.evaluate(NEXT_FRAME)
    assert page.evaluate(CUT_OFF) == []
    if page.viewport_size["width"] > 900:  # where no formula within a line should fade
        assert page.locator("span.math.has-more").count() == 0
    questions = page.locator("article summary").all_inner_texts()
    assert not [text for text in questions if set(text) & set("*`$")]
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
    page.locator(".bd-links").get_by_text("7. CAMEL").click()
    page.wait_for_url(f"**/{CAMEL}")
    page.locator("a.right-next").click()
    expect(page.locator("article h1")).to_contain_text("8. Why it works")


def test_search_finds_a_chapter(page):
    page.goto("search.html?q=landbird")
    expect(page.locator("ul.search")).to_contain_text("17. Waterbirds")


@pytest.mark.parametrize(
    ("query", "explanation"),
    [
        ("spurious correlation", "does not determine the label"),
        ("distribution shift", "data that a model is trained on"),
        ("ml.fit", "Parameters"),
    ],
)
def test_the_first_result_of_a_search_explains_the_term(page, query, explanation):
    page.goto(f"search.html?q={query}")
    page.locator("ul.search a").first.click()
    expect(page.locator("dt:target + dd, dt:has(:target) + dd")).to_contain_text(
        explanation
    )


def test_the_api_lists_inherited_arguments_and_links_names(page):
    page.goto("book/reference/api.html")
    for name, arguments in {
        "CAMEL": ["translator", "adjustment"],
        "SGDRO": ["step_size", "adjustment"],
    }.items():
        entry = page.locator(f'[id="modellens.{name}"] + dd')
        listed = entry.locator(".field-list").first.locator("strong").all_inner_texts()
        assert set(arguments) <= set(listed)
    entry.get_by_role("link", name="GroupDRO").first.click()
    page.wait_for_url("**#modellens.GroupDRO")


def test_a_figure_enlarges_by_keyboard_and_closes(page):
    page.goto(FIRST)
    figure, enlarged = (
        page.locator("button.enlarge").first,
        page.locator("#enlarged img"),
    )
    figure.press("Enter")
    assert enlarged.bounding_box()["width"] > max(750, figure.bounding_box()["width"])
    page.keyboard.press("Escape")
    expect(enlarged).to_be_hidden()
    expect(figure).to_be_focused()


def test_a_printed_table_keeps_its_rows(page):
    page.goto(FIRST)
    counts = page.locator(".cell_output .columns", has_text="9900").first
    assert counts.evaluate(
        "rows => new Set([...rows.getClientRects()].map(line => line.top)).size"
    ) == len(counts.inner_text().splitlines())


@pytest.mark.parametrize("page", [1366], indirect=True)
def test_a_laptop_shows_the_verdicts_without_scrolling(page):
    page.goto("book/reference/reproduction.html")
    page.evaluate(NEXT_FRAME)
    assert page.locator(".scrolls table").count() == 0


def test_answers_solutions_and_claims_are_folded_until_opened(page):
    page.goto(CAMEL)
    for fold in (
        ":not([class])",
        ":is(.tag_solution *)",
        ":is(.tag_nbval-check-output *)",
    ):
        summary, content = (
            page.locator(f"article details{fold}").first.locator("> *").all()[:2]
        )
        expect(content).to_be_hidden()
        summary.click()
        expect(content).to_be_visible()
    label = page.locator(".tag_solution summary").first
    expect(label).to_have_text("Hide solution", use_inner_text=True)


def test_the_slider_shows_the_stored_runs(page):
    page.goto("book/reference/explorer.html")
    runs = ml.results.load("correlation").query("method == 'erm'")
    for correlation, level in runs.groupby("correlation"):
        expect(page.locator("#explorer output")).to_contain_text(f"{correlation}:")
        for panel in page.locator("#explorer figure").all():
            group = panel.locator("figcaption").text_content().replace(", ", "/")
            mean = 100 * level[f"accuracy {group}"].mean()
            expect(panel.locator("data").first).to_have_text(f"{mean:.1f}")
        page.locator("#explorer input").press("ArrowRight")


def test_the_slider_and_its_data_agree_after_back(page):
    page.goto("book/reference/explorer.html")
    slider, caption = page.locator("#explorer input"), page.locator("#explorer output")
    slider.press("ArrowRight")
    before = caption.inner_text()
    page.goto("book/reference/glossary.html")
    page.go_back()
    expect(slider).to_have_value("1")
    expect(caption).to_have_text(before)


@pytest.mark.parametrize("part", [1, 2, 3, 4])
def test_every_slide_fits_its_screen_and_the_keys_turn_them(page, part):
    page.goto(f"course/slides/part-{part}.html")
    page.evaluate("MathJax.startup.promise")
    notes = page.locator("aside").first
    expect(notes).to_be_hidden()
    page.keyboard.press("n")
    expect(notes).to_be_visible()
    assert page.locator("mjx-merror").count() == 0
    overflowing = """[...document.querySelectorAll('section')]
        .filter(s => s.scrollHeight > s.clientHeight || s.scrollWidth > s.clientWidth)
        .map(s => s.innerText)"""
    assert page.evaluate(overflowing) == []
    page.keyboard.press("ArrowRight")
    expect(page.locator("section").nth(1)).to_be_in_viewport(ratio=0.99)


def test_the_keyboard_reveals_an_answer_and_tab_stays_on_its_slide(page):
    page.goto("course/slides/part-1.html")
    page.evaluate("MathJax.startup.promise")
    slide = page.locator("section:has(details)").first
    slide.evaluate("slide => slide.scrollIntoView()")
    page.evaluate(NEXT_FRAME)
    page.keyboard.press("Tab")
    expect(slide.locator("summary")).to_be_focused()
    expect(slide.locator("details > p").first).to_be_hidden()
    page.keyboard.press("ArrowRight")
    expect(slide.locator("details > p").first).to_be_in_viewport()
    page.keyboard.press("ArrowRight")
    expect(slide.locator("+ section")).to_be_in_viewport(ratio=0.99)
