"""A report's figures as JSON, and as tables with bars."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.text import counted
from ray_reaper.cli.output import terminal
from ray_reaper.core.cost.estimate import dollars
from ray_reaper.core.history.tally import Figures, Tally

TOTAL = "total"


def report_json(tally: Tally, assume: timedelta | None) -> dict[str, Any]:
    rows = sorted(tally.rows.items(), key=lambda r: (-r[1].hourly_cost.known, -r[1].avoidable.known, r[0]))
    return {"rows": [_row(*row, assume) for row in rows], "total": _row(TOTAL, tally.total, assume)}


def report_text(tally: Tally, by: str, assume: timedelta | None) -> Iterator[str]:
    def deletes(row: Figures) -> dict[str, str]:
        saved = {"EST. SAVED $": money(_saved(row, assume))} if assume else {}
        return {"REAPED": f"{row.reaped:,}", "$/H": money(row.hourly_cost.amount), **saved}

    def dry_runs(row: Figures) -> dict[str, str]:
        counts = {"WOULD REAP": f"{row.would_have_reaped:,}", "USED AGAIN": f"{row.used_again:,}"}
        return {**counts, "AVOIDABLE $": money(row.avoidable.amount)}

    rows = tally.rows.items()
    if reaped := {key: row.hourly_cost.known for key, row in rows if row.reaped}:
        yield from ("", "Deleted, and verified gone:", *_table(tally, by, reaped, deletes))
    if tried := {key: row.avoidable.known for key, row in rows if was_tried(row)}:
        yield from ("", "In dry runs:", *_table(tally, by, tried, dry_runs))
    if not tally.rows:
        yield from ("", "No cluster was reaped, and no dry run would have reaped one.")
    if notes := list(_notes(tally, assume)):
        yield from ("", *notes)


def was_tried(row: Figures) -> bool:
    return bool(row.would_have_reaped or row.used_again or row.avoidable.priced or row.avoidable.unpriced)


def _row(key: str, row: Figures, assume: timedelta | None) -> dict[str, Any]:
    return {
        "key": key,
        "reaped": row.reaped,
        "hourlyCost": dollars(row.hourly_cost.amount),
        "wouldHaveReaped": row.would_have_reaped,
        "usedAgain": row.used_again,
        "avoidableDollars": dollars(row.avoidable.amount),
        **({"estimatedSavings": dollars(_saved(row, assume))} if assume else {}),
        "unpriced": row.unpriced,
    }


def _saved(row: Figures, assume: timedelta) -> float | None:
    hourly = row.unused_cost.amount
    return None if hourly is None else hourly * (assume / timedelta(hours=1))


def money(amount: float | None) -> str:
    return f"{float(text):,.2f}" if (text := dollars(amount)) else "?"


def _table(
    tally: Tally, by: str, amounts: Mapping[str, float], cells_of: Callable[[Figures], dict[str, str]]
) -> list[str]:
    """Show the rows that are in `amounts`, each with a bar for its amount, and then the total."""
    keys, total = sorted(amounts, key=lambda key: (-amounts[key], key)), cells_of(tally.total)
    rows = ([key, *cells_of(tally.rows[key]).values()] for key in keys)
    cells = [[by.upper(), *total], *rows, [TOTAL, *total.values()]]
    *lines, last = barred_table(cells, [*(amounts[key] for key in keys), 0])
    return [*lines, terminal.bold(last)]


def barred_table(cells: Sequence[Sequence[str]], amounts: Sequence[float]) -> list[str]:
    """The first row is the heading, and all columns but the first have figures."""
    heading, *lines = terminal.columns(cells, "  ", figures=len(cells[0]) - 1)
    bars = terminal.bars(amounts, beside=heading)
    return [terminal.bold(heading), *(line + bar for line, bar in zip(lines, bars, strict=True))]


def _notes(tally: Tally, assume: timedelta | None) -> Iterator[str]:
    total = tally.total
    if total.used_again:
        text = f"Enforcing would have deleted {counted(total.used_again, 'cluster')} that someone then used."
        yield terminal.bold(text, "yellow")
    if tally.unverified:
        deletes = counted(tally.unverified, "delete")
        text = f"Not counted: {deletes} sent, not verified, and perhaps still billing."
        yield terminal.bold(text, "red")
    if total.unpriced:
        yield f"The dollars leave out {counted(total.unpriced, 'cluster')} with no known price."
    if total.unended:
        unended = counted(total.unended, "cluster")
        yield f"For {unended} not seen to go, the dollars stop when the trial last looked."
    if total.reaped and assume:
        yield f"Savings assume that each cluster would have billed for {format_duration(assume)} more."
        if others := total.reaped - total.reaped_unused:
            yield f"They leave out {counted(others, 'cluster')} not known to be unused when deleted."
    elif total.reaped:
        yield "To estimate savings, say how long an orphan would have lived: --assume 7d"
