from tools.generate import ROOT, generated_files


def test_generated_files_match_their_sources():
    files = generated_files()
    stale = [path for path, text in files.items() if (ROOT / path).read_text("utf-8") != text]

    assert files and not stale, "run `make generate`"
