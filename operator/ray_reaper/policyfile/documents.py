"""From a file's bytes to plain data: YAML or JSON."""

import json
import re
from typing import Any

from ray_reaper.api.section import PolicyError
from ray_reaper.api.values.text import quoted
from ray_reaper.policyfile.kubectl_yaml import TOO_DEEP, read_float, read_yaml

LARGEST_FILE = 1 << 20
_SPACE = re.compile(r"\s*")


def read_documents(data: bytes) -> list[object]:
    """Return each document that is not empty, or raise PolicyError."""
    if len(data) > LARGEST_FILE:
        raise PolicyError("it is over 1 MiB: put the policy in a file of its own")
    documents = _read_json(data) or read_yaml(data)
    return [document for document in documents if document is not None]


def _read_json(data: bytes) -> list[object] | None:
    """Read one value after another, as jq prints them. Return None if it is not JSON, but may be YAML."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=read_float)
    documents, position = [], 0
    try:
        text = data.decode("utf-8-sig")
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            document, position = decoder.raw_decode(text, space.end())
            documents.append(document)
    except RecursionError:
        raise PolicyError(TOO_DEEP) from None
    except PolicyError:
        raise
    except ValueError:
        return None
    return documents


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise PolicyError(f"the key {quoted(key)} is repeated: keep one, or join the two")
        mapping[key] = value
    return mapping
