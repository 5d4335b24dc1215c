"""The page in a real browser, opened as a lone file."""

import shutil

import pytest

from sparsebench import report
from support.made_up_records import case, failed, record, save

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MARKUP = "</td></script><script>console.error('ran')</script>"
LATENCY = 'table[aria-label="Latency and speed-up"]'


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    save(
        folder / "results",
        record(case("alpha", 9), case("beta", 1200), failed(MARKUP, reason=MARKUP + "/long" * 80), workload="first"),
        record(case("alpha", 100, passes=2), case("beta", 25), workload="second" * 12),
    )
    alone = shutil.copy(report.render(folder / "results", folder / "reports"), folder / "alone.html")
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS) as browser,
    ):
        page, events = browser.new_page(), []
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
        page.goto(alone.as_uri())
        yield page, events


@pytest.fixture
def page(opened):
    page, _ = opened
    page.set_viewport_size({"width": 1400, "height": 900})
    page.reload()
    return page


def column(page, header):
    index = page.locator(f"{LATENCY} th").all_text_contents().index(header) + 1
    return page.locator(f"{LATENCY} tbody tr:visible td:nth-child({index})").all_text_contents()


def test_the_page_loads_nothing_else_and_logs_nothing(opened, page):
    assert set(opened[1]) == {page.url}


def test_every_panel_has_its_picture(page):
    widths = page.locator(".panel").evaluate_all(
        """panels => Promise.all(panels.map(async panel => {
            const image = new Image();
            image.src = getComputedStyle(panel).backgroundImage.slice(5, -2);
            await image.decode();
            return Math.min(image.naturalWidth, panel.clientWidth, panel.clientHeight);
        }))"""
    )
    assert len(widths) == 10
    assert min(widths) > 100


def test_a_header_sorts_by_value_with_the_missing_last(page):
    header = page.locator(LATENCY).get_by_role("button", name="p90 ms")
    header.click()
    assert column(page, "p90 ms") == ["9.09", "25.2", "1,212", "-"]
    header.press("Enter")
    assert column(page, "p90 ms") == ["1,212", "25.2", "9.09", "-"]
    page.locator(LATENCY).get_by_role("button", name="Engine").click()
    assert [name[1:] for name in column(page, "Engine")] == ["alpha", "alpha", "beta", "beta"]


def test_a_filter_keeps_the_rows_with_all_its_words(page):
    box = page.get_by_label("Filter Latency and speed-up")
    box.fill("BETA second")
    assert column(page, "Median ms") == ["25.0"]
    box.fill("")
    assert len(column(page, "Median ms")) == 4


def test_markup_in_a_name_is_shown_as_typed(page):
    assert MARKUP in page.locator('table[aria-label="Reasons"] td').first.text_content()
    assert page.locator("script").count() == 1


@pytest.mark.parametrize("width", [1400, 400])
def test_nothing_but_a_table_is_wider_than_its_place(page, width):
    page.set_viewport_size({"width": width, "height": 900})
    page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
    spilling = page.locator("html, article, p, h2, h3, pre, summary, figure, td, th").evaluate_all(
        "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).map(one => one.outerHTML.slice(0, 80))"
    )
    assert spilling == []
