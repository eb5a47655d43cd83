"""Lines of usage, and putting them into a store."""

from dataclasses import replace

from ray_reaper.core.history.lines import UsageLine, encode_usage
from ray_reaper.store.history import layout
from tests.support.history import at


def used(activity, start, end, name="one", cost="2.00", **changes):
    """Return a line from `start` to `end` hours into March 2025."""
    line = UsageLine(
        version=1,
        event="usage",
        start=at(start),
        time=at(end),
        activity=activity,
        project="acme-ml",
        region="us-central1",
        name=name,
        create_time=at(-100),
        labels={"team": "search"},
        hourly_cost=cost,
    )
    return replace(line, **changes)


def put_usage(store, *lines):
    for line in lines:
        store.write(layout.new_usage_key(line.start), encode_usage(line), 30)
