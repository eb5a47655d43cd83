"""From a file's bytes to plain data: YAML or JSON, in whatever encoding an editor or a shell chose."""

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
    text = _decoded(data)
    documents = _read_json(text) if text.lstrip().startswith(("{", "[")) else None
    return [document for document in documents or read_yaml(text) if document is not None]


def _decoded(data: bytes) -> str:
    # YAML marks its encodings just as JSON does: by a byte-order mark, or by where the zero bytes fall.
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        name = encoding[:6].rstrip("-").upper()
        raise PolicyError(f"line {line} is not {name} text: save the file as UTF-8") from None
    # Files that were joined end to end each bring their own mark.
    return re.sub("(?m)^\ufeff+", "", re.sub("\r\n?", "\n", text))


def _read_json(text: str) -> list[object] | None:
    """Return None if it is not JSON. It may still be YAML, which can start in the same way."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=read_float)
    documents, position = [], 0
    try:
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
