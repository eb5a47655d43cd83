"""Usage and what-ifs as JSON, and as tables with bars."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.text import counted
from ray_reaper.cli.output import terminal
from ray_reaper.cli.output.savings import TOTAL, barred_table, money
from ray_reaper.core.cost.estimate import dollars
from ray_reaper.core.history.usage import COUNTED, Spend, Usage

NO_USAGE = "No usage is recorded for this period. The operator and `sweep` record it when they have a store."
_RUNS_OF = {
    "idleTTL": "no work and no session",
    "connectedIdleTTL": "no work, even with a notebook connected",
}

Durations = Mapping[timedelta, str]  # each as it was typed


def usage_json(usage: Usage) -> dict[str, Any]:
    def row(key: str, spend: Spend) -> dict[str, Any]:
        names = "spentDollars", "unusedDollars", "unknownDollars"
        amounts = dict(zip(names, map(dollars, amounts_of(spend)), strict=True))
        return {"key": key, **amounts, "unpriced": spend.unpriced}

    earlier = {
        "hours": round(usage.earlier_seconds / 3600, 2),
        "estimatedDollars": dollars(usage.total.earlier),
    }
    rows = {"rows": [row(*each) for each in ranked_rows(usage)], "total": row(TOTAL, usage.total)}
    return rows | ({"beforeFirstSweep": earlier} if usage.earlier_seconds else {})


def what_if_json(usage: Usage, typed: Durations) -> dict[str, Any]:
    rows = [
        {
            "field": row.field,
            "ttl": typed[row.ttl],
            "reaped": row.reaped,
            "savedDollars": dollars(row.saved),
            "interrupted": row.interrupted,
        }
        for row in usage.what_ifs
    ]
    shortest = {name: usage.shortest_harmless(name) for name in COUNTED}
    return {
        "whatIf": rows,
        "shortestUninterrupted": {name: row and typed[row.ttl] for name, row in shortest.items()},
        "seenHours": round(usage.seen_seconds / 3600, 2),
        "unseenHours": round(usage.unseen_seconds / 3600, 2),
        "cutShort": usage.cut_short,
    }


def usage_text(usage: Usage) -> Iterator[str]:
    has_earlier = bool(usage.total.earlier)

    def cells(key: str, spend: Spend) -> list[str]:
        share = "-" if spend.unused_share is None else f"{spend.unused_share:.0%}"
        spent, unused, unknown = map(money, amounts_of(spend))
        return [key, *[money(spend.earlier)] * has_earlier, spent, unknown, unused, share]

    rows = ranked_rows(usage)
    heading = [
        usage.grouping.name.upper(),
        *["EARLIER $"] * has_earlier,
        "SPENT $",
        "UNKNOWN $",
        "UNUSED $",
        "UNUSED",
    ]
    table = [heading, *(cells(*row) for row in rows), cells(TOTAL, usage.total)]
    *lines, last = barred_table(table, [*(spend.unused for _, spend in rows), 0])
    yield from ("", "Spent, and how much of it with no work running:", *lines, terminal.bold(last))


def what_if_text(usage: Usage, typed: Durations) -> Iterator[str]:
    for name, time in _RUNS_OF.items():
        rows, best = [row for row in usage.what_ifs if row.field == name], usage.shortest_harmless(name)
        cells = (
            [typed[r.ttl] + " *" * (r is best), f"{r.reaped:,}", f"{r.interrupted:,}", money(r.saved)]
            for r in rows
        )
        yield from ("", f"If {name} had been enforced, which counts time with {time}:")
        yield from barred_table(
            [["TTL", "REAPED", "INTERRUPTED", "SAVED $"], *cells], [r.saved for r in rows]
        )
        yield (
            "  * the shortest of these that interrupted nobody"
            if best
            else f"  {why_none_is_marked(usage, name)}"
        )


def why_none_is_marked(usage: Usage, name: str) -> str:
    if all(row.interrupted for row in usage.what_ifs if row.field == name):
        return "Each of these would have interrupted someone: try a longer one."
    return "It is too early to choose one: too little is known of whether owners come back."


def usage_notes(usage: Usage) -> Iterator[str]:
    """Yield, as plain text, what the figures cannot show."""
    if usage.total.unpriced:
        yield f"The dollars leave out {counted(usage.total.unpriced, 'cluster')} with no known price."
    if usage.total.earlier:
        yield (
            f"About ${money(usage.total.earlier)} more was billed in {usage.earlier_seconds / 3600:,.1f} "
            "cluster-hours before a policy first looked. Its activity is not known, so it is part of the "
            "whole bill, but not of what was unused or could be saved."
        )
    if not usage.ttls:
        return
    yield "An owner counts as interrupted if the cluster was used again after it would have been deleted."
    unseen, whole = usage.unseen_seconds, usage.unseen_seconds + usage.seen_seconds
    if round(unseen / 3600, 1):
        yield f"Activity could not be seen for {unseen / 3600:,.1f} of {whole / 3600:,.1f} cluster-hours."
    if usage.shortest_cut:
        yield (
            f"Deletes cut {counted(usage.cut_short, 'unused run')} short, the shortest after "
            f"{format_duration(usage.shortest_cut)}. Such a run cannot show what a longer TTL would have "
            "done, or whether its owner would have come back."
        )


def ranked_rows(usage: Usage) -> list[tuple[str, Spend]]:
    return sorted(usage.rows.items(), key=lambda row: (-row[1].unused, -row[1].spent, row[0]))


def amounts_of(spend: Spend) -> tuple[float | None, ...]:
    """Return spent, unused and unknown. A sum of only clusters with no price is None, and not zero."""
    return (None,) * 3 if spend.unpriced and not spend.priced else (spend.spent, spend.unused, spend.unknown)
