"""The state documents in a directory store, as files."""

import json
import os
import time
from pathlib import Path

from ray_reaper.core.state.codec import decode_state, encode_state


def document_paths(store):
    return sorted(Path(store.url, "state/documents").rglob("*.json"))


def state_in(path):
    return decode_state(json.loads(path.read_text()))


def put_state(path, state):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(encode_state(state)))


def backdate(path, by):
    os.utime(path, (time.time() - by.total_seconds(),) * 2)
