"""The examples in the manual, found by reading its fenced blocks."""

import re
import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md")))

_FENCE = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
_SHELLS = ("", "sh", "bash", "shell", "console")


@dataclass(frozen=True)
class Block:
    where: str
    language: str
    text: str


@dataclass(frozen=True)
class Command:
    """One `ray-reaper` call. Whatever else stands on its line is left out, and never run."""

    where: str
    arguments: list[str]
    variables: dict[str, str]
    here_document: str | None
    shown: list[str]  # the output that the page gives for it


def blocks(*languages: str) -> Iterator[Block]:
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for fence in _FENCE.finditer(text):
            if fence[2] in languages:
                line = text.count("\n", 0, fence.start()) + 1
                yield Block(f"{page.name}:{line}", fence[2], textwrap.dedent(fence[3]))


def links(page: Path) -> Iterator[tuple[Path, str]]:
    """Yield the file and the anchor, which may be empty, of each link or picture within the repository."""
    for path, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)', _prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", _prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def _prose(page: Path) -> str:
    return _FENCE.sub("", page.read_text(encoding="utf-8"))


def commands() -> Iterator[Command]:
    for block in blocks(*_SHELLS):
        lines = block.text.replace("\\\n", " ").splitlines()
        prompted = any(line.startswith("$ ") for line in lines)
        for index, line in enumerate(lines):
            if "ray-reaper" not in line or (prompted and not line.startswith("$ ")):
                continue
            if not (prompted or block.language or line.startswith("ray-reaper ")):
                continue  # a bare block may be output or a diagram
            rest, document = lines[index + 1 :], None
            if marker := re.search(r"<<-?\s*['\"]?(\w+)", line):
                end = rest.index(marker[1])
                document, rest = "\n".join(rest[:end]), rest[end + 1 :]
            shown = list(takewhile(lambda text: not text.startswith("$ "), rest)) if prompted else []
            for variables, arguments in _calls(line.removeprefix("$ ")):
                yield Command(block.where, arguments, variables, document, shown)


def timeless(line: str) -> str:
    line = re.sub(r"\d{4}-\d\d-\d\dT[\d:]+Z|\b(\d+(ms|[dhms]))+\b", "TIME", line)
    return " ".join(line.split())


def _calls(line: str) -> Iterator[tuple[dict[str, str], list[str]]]:
    for substitution in re.findall(r'"\$\((.*?)\)"', line):
        yield from _calls(substitution)
    if not re.search(r"(^|[|;&(]|\w=\S*)\s*(\S*bin/)?ray-reaper(\s|$)", line):
        return  # the name of a chart or a namespace, perhaps inside quotes that end on a later line
    lexer = shlex.shlex(re.sub(r"\s\d>", " >", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for _, group in groupby(lexer, key=lambda word: set(word) <= set("|;&<>()")):
        words = list(group)
        assignments = list(takewhile(lambda word: re.match(r"\w+=", word), words))
        program, *arguments = words[len(assignments) :] or [""]
        if program == "ray-reaper" or program.endswith("bin/ray-reaper"):
            yield dict(word.split("=", 1) for word in assignments), arguments
