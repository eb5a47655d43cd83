"""The history of an invented company's March 2025, for the page's tests and its picture."""

import math
import random
from itertools import pairwise

from ray_reaper.core.history.lines import encode_usage
from ray_reaper.store.history import layout
from tests.support.history import at, line, put_lines
from tests.support.usage import used

_END = 31 * 24
_TEAMS = {
    "search": ("ranker", "embeddings", "query-rewrite", "click-model", "reindex"),
    "vision": ("segmenter", "ocr-finetune", "video-tags", "detector", "augment"),
    "forecasting": ("demand", "promo", "backtest", "replenish", "returns"),
    "fraud": ("graph-features", "scoring", "replay", "anomalies"),
    "research": ("hackathon", "rlhf", "ablation", "distill", "tokenizer"),
}
_PRICES = "1.91", "3.42", "5.16", "9.10", "12.48", "17.63"


def put_month(store):
    chance, lines, deletes = random.Random(7), [], []
    for team, names in _TEAMS.items():
        for name in names:
            cost = chance.choice(_PRICES)
            stretches = list(_life(chance))
            whose = {"project": f"acme-{team}", "labels": {"team": team}, "create_time": at(stretches[0][1])}
            for activity, start, end in stretches:
                midnights = range(24 * (int(start // 24) + 1), math.ceil(end), 24)
                for edges in pairwise([start, *midnights, end]):
                    lines.append(used(activity, *edges, name, cost, protected=name == "scoring", **whose))
            if (end := stretches[-1][2]) < _END and name != "scoring":
                deletes.append(line("deleted", name, end, cost=float(cost), **whose))
    for day in sorted({each.start.day for each in lines}):
        data = b"".join(encode_usage(each) for each in lines if each.start.day == day)
        store.write(layout.new_usage_key(at(24 * (day - 1))), data, 30)
    put_lines(store, *deletes)


def _life(chance):
    """Jobs with short pauses and the odd night between them, until the owner forgets the cluster."""
    now = max(chance.randrange(-200, 520), 0)
    forgotten = now + chance.randrange(60, 520)
    unused = chance.choice(["idle", "idle", "connected"])
    while now < _END:
        if now >= forgotten:
            yield unused, now, min(now + chance.randrange(40, 220), _END)
            return
        pause = chance.choices([0.75, 1.5, 3, 6, 14], [8, 6, 4, 2, 3 * (unused == "connected")])[0]
        between = "unknown" if chance.random() < 0.05 else unused
        for activity, hours in (("busy", chance.randrange(4, 40)), (between, pause)):
            if now < _END:
                yield activity, now, min(now + hours, _END)
            now += hours
