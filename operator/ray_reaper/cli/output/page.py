"""The whole report as one HTML file, which needs no network and no script."""

from datetime import UTC, datetime, timedelta
from importlib.resources import files

from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.text import counted
from ray_reaper.cli.output import terminal
from ray_reaper.cli.output.charts import DayAxis, grid_lines
from ray_reaper.cli.output.savings import report_json, was_tried
from ray_reaper.cli.output.usage import Durations, amounts_of, ranked_rows, usage_notes, why_none_is_marked
from ray_reaper.core.history.tally import Tally
from ray_reaper.core.history.usage import COUNTED, Usage

_FEWEST_DAYS = 7


def page_html(
    usage: Usage,
    tally: Tally,
    typed: Durations,
    assume: timedelta | None,
    now: datetime,
    is_complete: bool,
) -> str:
    import jinja2  # here, so that no other command waits for it

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "amounts": amounts_of,
        "counted": counted,
        "day": "{0.day} {0:%b}".format,
        "duration": format_duration,
        "money": _money,
        "printable": terminal.safe,
        "share": _share,
    }
    days, now = usage.days, now.astimezone(UTC)
    # A period that ends now reaches into tomorrow, in case a writer's clock is ahead.
    last = max([min(usage.period.end - timedelta.resolution, now).date(), usage.period.start.date(), *days])
    first = max(min([last - timedelta(_FEWEST_DAYS - 1), *days]), usage.period.start.date())
    harmless = {field: row for field in COUNTED if (row := usage.shortest_harmless(field))}
    template = environment.from_string(files(__package__).joinpath("page.html.jinja").read_text("utf-8"))
    page = template.render(
        usage=usage,
        rows=ranked_rows(usage),
        days=days,
        last_day=last,
        axis=DayAxis(first, (last - first).days + 1),
        grid=grid_lines(max((spend.spent for spend in days.values()), default=0)),
        typed=typed,
        harmless=harmless,
        unmarked={field: why_none_is_marked(usage, field) for field in COUNTED},
        best=max((row for row in harmless.values() if row.saved), key=lambda row: row.saved, default=None),
        notes=list(usage_notes(usage)),
        tally=tally,
        deletes=report_json(tally, assume),
        tried={key for key, row in tally.rows.items() if was_tried(row)},
        assume=assume,
        now=now,
        is_complete=is_complete,
    )
    # ASCII, so that it reads the same whatever encoding the shell or a mail program assumes.
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _money(amount: float | str | None, decimals: int = 0) -> str:
    if amount is None:
        return "no price"
    return f"${float(amount):,.{2 if 0 < float(amount) < 1 else decimals}f}"


def _share(part: float, whole: float) -> float:
    """Return a percentage."""
    return round(100 * part / whole, 2) if whole else 0
