import json
import subprocess

import pytest

from ray_reaper.api.section import PolicyError
from ray_reaper.policyfile.documents import LARGEST_FILE, read_documents

SCALARS = {
    "2027-01-15": "2027-01-15",
    "2027-01-15T10:00:00Z": "2027-01-15T10:00:00Z",
    "2027-01-15T10:00:00+05:30": "2027-01-15T10:00:00+05:30",
    "22:00": "22:00",
    "06:00": "06:00",
    "yes": True,
    "Off": False,
    "n": False,
    "TRUE": True,
    "yEs": "yEs",
    "'no'": "no",
    "!!str 12": "12",
    "010": 8,
    "0x10": 16,
    "1_000": 1000,
    "3.0": 3,
    "1e3": 1000,
    "0.35": 0.35,
    "2..16": "2..16",
    "30m": "30m",
    "=": "=",
}


def read(text):
    (document,) = read_documents(text.encode())
    return document


@pytest.mark.parametrize(("written", "meant"), [*SCALARS.items(), ("~", None), ("", None)])
def test_scalars(written, meant):
    value = read(f"key: {written}")["key"]
    assert (value, type(value)) == (meant, type(meant))


def test_kubectl_reads_the_same_values():
    from ray_reaper.sandbox.tools import tool

    text = "apiVersion: a.dev/v1\nkind: A\nmetadata: {name: a}\nspec:\n"
    text += "".join(f"  k{index}: {written}\n" for index, written in enumerate(SCALARS))
    text += "  base: &base {a: 1, b: 1}\n  merged: {<<: [*base, {b: 2, c: 2}], a: 3}\n  on: 1\n"
    command = [tool("kubectl"), "label", "--local", "-f", "-", "-o", "json", "a=b"]
    answer = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    assert read(text)["spec"] == json.loads(answer.stdout)["spec"]


@pytest.mark.parametrize("text", ["a: é\nb: [1]\n", '{\n\t"a": "é",\n\t"b": [1.0]\n}\n'])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_and_line_ends(text, line_end, encoding):
    assert read_documents(text.replace("\n", line_end).encode(encoding)) == [{"a": "é", "b": [1]}]


@pytest.mark.parametrize(
    "text",
    [
        "---\n# nothing\n---\na: 1\n...\n---\nb: 2\n",
        '{"a": 1}\n{"b": 2}',
        "\ufeffa: 1\n---\n\ufeffb: 2",
        "{a: 1}\n---\nb: 2",
    ],
)
def test_several_documents(text):
    assert read_documents(text.encode()) == [{"a": 1}, {"b": 2}]


def alias_bomb():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 30)]
    return "\n".join(["l0: &l0 x", *levels]).encode()


REFUSED = {
    "repeated key": (b"a: 1\nb: 2\na: 3", 'line 3: the key "a" is repeated'),
    "repeated key in JSON": (b'{"a": {"b": 1, "b": 2}}', 'the key "b" is repeated'),
    "merge over an earlier key": (b"a: 1\n<<: {a: 2}", "move << above it"),
    "merge of a scalar": (b"<<: 1", "takes a mapping"),
    "alias bomb": (alias_bomb(), "aliases expand"),
    "alias of itself": (b"a: &a [*a]", "names no anchor"),
    "unquoted glob": (b"name: *-demo", "put it in quotes"),
    "bare star": (b"name: *", "in quotes"),
    "tag": (b"a: !!python/name:os.getcwd ''", "reads as a YAML tag"),
    "deep YAML": (b"a: " + b"[" * 500_000, "nests over"),
    "deep JSON": (b"[" * 500_000, "nests over"),
    "too large": (b"#" * (LARGEST_FILE + 1), "over 1 MiB"),
    "Windows-1252": ("a: 1\n# café\n".encode("cp1252"), "line 2 is not text"),
    "cut UTF-16": ("a: 1".encode("utf-16")[:-1], "save the file as UTF-8"),
    "UTF-16 with no mark": ("a: 1".encode("utf-16-le"), "save the file as UTF-8"),
    "UTF-32": ("a: 1".encode("utf-32"), "save the file as UTF-8"),
    "binary": (b"a: \x01\x02", "control characters"),
    "tabs": (b"a:\n\tb: 1", "spaces, not tabs"),
    "no-break indent": ("a:\n\u00a0\u00a0b: 1".encode(), "line 2 has U+00A0"),
    "no-break space after a key": ("a:\u00a0b".encode(), "line 1 has U+00A0"),
    "Markdown fence": (b"```yaml\na: 1\n```", "Markdown fence"),
    "Helm template": (b"a: {{ .Values.a }}", "render it first"),
    "open quote": (b"a: 'b", "quotes and brackets"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refusal_names_the_cause(case):
    data, cause = REFUSED[case]
    with pytest.raises(PolicyError) as refusal:
        read_documents(data)
    assert cause in str(refusal.value)


@pytest.mark.parametrize("template", ["a: {}", '{{"a": {}}}'])
def test_a_number_too_long_to_convert_is_text(template):
    assert read(template.format("9" * 5000)) == {"a": "9" * 5000}
