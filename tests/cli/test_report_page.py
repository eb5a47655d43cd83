"""`report -o html`, opened from a file in a real browser."""

from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.history.lines import encode_usage
from ray_reaper.store.history import layout
from tests.support.browser import chromium
from tests.support.history import POLICY, START, at, line, put_lines
from tests.support.invented_month import put_month
from tests.support.usage import put_usage, used

pytestmark = pytest.mark.slow

MARCH, END = ("--month", "2025-03"), 31 * 24
DESKTOP, PHONE = 1280, 340
HOSTILE = "</title></svg><img src=x.png onerror=alert(1)><script>alert(2)</script>\"'{{7*7}}&amp;é"


@pytest.fixture
def report(cli, directory_store):
    return lambda *arguments: cli("report", "--store", directory_store.url, *arguments)


@pytest.fixture
def opened(report, tmp_path):
    """Write the page and open it. It must ask for nothing else, and cause no dialog or error."""
    file, events = tmp_path / "report.html", []
    with ExitStack() as stack:

        def open_page(*arguments, width=DESKTOP, exit_code=0):
            result = report(*arguments, "-o", "html")
            assert result.exit_code == exit_code
            file.write_text(result.stdout, encoding="ascii")
            # Started last, since Playwright keeps an event loop running, and asyncio.run then fails.
            browser = stack.enter_context(chromium())
            # The page's Content-Security-Policy is off, as in a mail program, so that it hides no fault.
            page = browser.new_page(bypass_csp=True, offline=True)
            page.set_viewport_size({"width": width, "height": 800})
            page.on("request", lambda request: request.url == file.as_uri() or events.append(request))
            for event in ("dialog", "console", "pageerror"):
                page.on(event, lambda happened: events.append(happened))
            page.goto(file.as_uri())
            return page

        yield open_page
    assert events == []


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def sticking_out(page):
    """Return the elements that reach past their card, or past the window."""
    return page.evaluate("""() => [...document.querySelectorAll("body *")].filter(element => {
        const own = element.getBoundingClientRect();
        const card = element.parentElement.closest("section, .figures > div, html").getBoundingClientRect();
        return own.width && (own.right > card.right + 1 || own.left < card.left - 1);
    }).map(element => element.outerHTML.slice(0, 80))""")


def extent(page, selector, within):
    """Return where a mark begins and ends, in days since 1 March."""
    mark, chart = (
        page.locator(each).first.evaluate("e => e.getBoundingClientRect().toJSON()")
        for each in (selector, within)
    )
    # The axis starts on the first day with any spending, which is 2 March.
    days = [1 + 30 * (mark[side] - chart["left"]) / chart["width"] for side in ("left", "right")]
    return pytest.approx(days, abs=0.02)


@pytest.fixture
def march(directory_store):
    stretches = ("idle", 24, 27), ("busy", 27, 29), ("connected", 29, 39), ("unknown", 39, 40)
    put_usage(
        directory_store,
        *(used(*each, cost="100", create_time=at(24)) for each in stretches),
        used("idle", 240, 264, "two", "10", project="acme-lab", protected=True, create_time=at(240)),
        used("idle", 0, 1, "three", None, project="acme-new"),
    )
    lines = line("deleted", "old", 50, cost=12.5), line("wouldReap", "tried", END - 10, project="acme-lab")
    put_lines(directory_store, *lines, marks=[(POLICY, at(0), at(END))])


def test_page_has_the_figures_of_the_usage_the_what_ifs_and_the_deletes(opened, march):
    page = opened(*MARCH, "--what-if", "2h,4h,12h", "--assume", "1d")

    assert page.title() == "Ray clusters: 1 Mar to 31 Mar 2025"
    assert texts(page, ".figures .value") == ["$1,840", "$1,540", "$600", "1"]
    assert texts(page, "#rows tbody tr") == [
        "acme-ml $1,600 $1,300 81%",
        "acme-lab $240 $240 100%",
        "acme-new no price no price –",
        "Total $1,840 $1,540 84%",
    ]
    idle, connected = (
        ["2h 1 $100 1", "4h ✓ 0 $0 0", "12h 0 $0 0"],
        ["2h 2 $900 1", "4h ✓ 1 $600 0", "12h 0 $0 0"],
    )
    assert texts(page, "#ttls tbody tr") == idle + connected
    assert texts(page, "#deletes tbody tr") == [
        "acme-ml 1 $12.50 $300",
        "Total 1 $12.50 $300",
        "acme-lab 1 0 $20",
        "Total 1 0 $20",
    ]
    assert "leave out 1 cluster with no known price" in page.inner_text("main")
    assert texts(page, ".problem") == []


def test_charts_are_drawn_to_scale(opened, march):
    page = opened(*MARCH)

    chart, lane = "#days svg[role=img]", "#wasteful svg[role=img]"
    top = float(page.locator(f"{chart} text").last.text_content().strip("$").replace(",", ""))
    scale, parts = top / page.locator(chart).evaluate("e => e.clientHeight"), {}
    for kind in ("unused", "used", "unknown"):
        parts[kind] = page.locator(f"{chart} .{kind}").first.evaluate("e => e.getBBox().height") * scale
    assert parts == pytest.approx({"unused": 1300, "used": 200, "unknown": 100}, abs=1)
    assert extent(page, f"{chart} .unused", chart) == [1.1, 1.9]
    assert extent(page, f"{lane} .connected", lane) == [29 / 24, 39 / 24]
    assert extent(page, f"{lane} .protected", lane) == [10, 11]


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_month_fits_the_window_and_shows_the_twenty_most_wasteful(opened, report, directory_store, width):
    put_month(directory_store)

    page = opened(*MARCH, "--by", "label:team", "--assume", "7d", width=width)

    assert sticking_out(page) == []
    worst = report(*MARCH, "--usage", "--by", "cluster", "-o", "json").json["rows"][:20]
    wanted = {row["key"].rpartition("/")[2]: f"${float(row['unusedDollars']):,.0f}" for row in worst}
    shown = {name: dollars for name, *_, dollars in map(str.split, texts(page, ".lane:has([role=img])"))}
    assert shown == wanted
    assert list(shown.values()) == list(wanted.values())  # not the names, since two clusters tie


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_hostile_and_long_names_stay_text_and_fit_beside_millions(opened, directory_store, width):
    whose = {"project": HOSTILE, "region": HOSTILE, "labels": {"team": HOSTILE}}
    long = used("idle", 0, 24, "n" * 63, "90000", labels={"team": "t" * 63})
    put_usage(directory_store, used("idle", 0, 9, HOSTILE, **whose), long)
    put_lines(directory_store, line("deleted", HOSTILE, 9, **whose))

    page = opened(*MARCH, "--by", "label:team", width=width)

    assert page.locator("img, script").count() == 0
    assert page.inner_text("main").count(HOSTILE) == 5
    assert sticking_out(page) == []


def test_dark_screen_gets_a_dark_page_but_paper_stays_white(opened, march):
    page, colours = opened(*MARCH), {}
    for media, scheme in (("screen", "light"), ("screen", "dark"), ("print", "dark")):
        page.emulate_media(media=media, color_scheme=scheme)
        colours[media, scheme] = page.locator("#days").evaluate("e => getComputedStyle(e).backgroundColor")

    assert colours["print", "dark"] == colours["screen", "light"] == "rgb(255, 255, 255)"
    assert colours["screen", "dark"] != "rgb(255, 255, 255)"


@pytest.mark.parametrize("period", [(), ("--month", "2999-12")])
def test_with_no_history_it_says_what_to_do_and_shows_no_figure(opened, period):
    page = opened(*period, width=PHONE)

    assert texts(page, "h2") == ["No usage is recorded for this period"]
    assert "ray-reaper init-store" in page.inner_text("main") and "$" not in page.inner_text("main")
    assert sticking_out(page) == []


def test_history_without_usage_still_shows_its_deletes_and_those_not_verified(opened, directory_store):
    put_lines(directory_store, line("deleted"), line("deleted", "two", outcome="StillBilling"))

    page = opened(*MARCH)

    assert texts(page, "h2") == ["No usage is recorded for this period", "Deletes"]
    assert texts(page, ".problem") == ["Perhaps still billing: 1 delete sent, but not verified."]


def test_time_that_was_never_seen_is_not_shown_as_no_waste(opened, directory_store):
    put_usage(directory_store, used("unknown", 0, 10))

    assert texts(opened(*MARCH), ".figures .value") == ["$20", "not known", "0"]


def test_recent_period_ends_today_and_not_tomorrow(opened, directory_store):
    today = datetime.now(UTC)
    hours = 24 * ((today - START).days - 1)
    put_usage(directory_store, used("idle", hours, hours + 1))

    title = opened().title()

    assert any(title.endswith(f" to {day.day} {day:%b %Y}") for day in (today, datetime.now(UTC)))
    assert f" {(today - timedelta(30)):%b}" in title


def test_page_itself_says_when_history_could_not_be_read(opened, report, directory_store, monkeypatch):
    read = type(directory_store).read

    def refuse(self, info, *arguments):
        if info.key.startswith("history/"):
            raise CloudError("it is forbidden")
        return read(self, info, *arguments)

    put_lines(directory_store, line("deleted"))
    monkeypatch.setattr(type(directory_store), "read", refuse)

    result = report(*MARCH, "-o", "html")
    page = opened(*MARCH, exit_code=report(*MARCH).exit_code)

    assert result.exit_code and result.stderr.count("forbidden") == 1 and "1 object could" in result.stderr
    assert "incomplete" in texts(page, ".problem")[0]


def test_large_history_stays_small_enough_to_mail_and_its_total_is_whole(opened, directory_store):
    flickering = (used(("busy", "idle")[n % 2], n / 600, (n + 1) / 600, cost="100") for n in range(14_400))
    others = (used("idle", 0, 1, f"c{n}", "1") for n in range(60))
    data = b"".join(map(encode_usage, [*flickering, *others]))
    directory_store.write(layout.new_usage_key(at(0)), data, 30)

    page = opened(*MARCH, "--by", "cluster")

    assert len(page.content()) < 60_000
    assert texts(page, "#rows tr")[-2:] == [
        "and 11 more, which the total includes",
        "Total $2,460 $1,260 51%",
    ]


def test_page_refuses_a_grouping_that_usage_does_not_have(report):
    result = report("--by", "reason", "-o", "html")

    assert (result.exit_code, result.stdout) == (2, "") and "usage has no reason" in result.stderr
