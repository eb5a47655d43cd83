"""`make mutate` takes minutes, so these notice at once when a rename has left it behind."""

from ray_reaper.core.rules import RULES
from tools.mutants import mutants_of
from tools.mutate import PACKAGE, ROOT, TESTS, harmless_mutants


def test_the_table_names_only_modules_and_tests_that_exist():
    paths = [PACKAGE / f"{module}.py" for module in TESTS]
    paths += [ROOT / "tests" / name for names in TESTS.values() for name in names]
    assert [path for path in paths if not path.is_file()] == []


def test_each_harmless_mutant_is_of_a_module_in_the_table():
    modules = {name.split()[0] for name in harmless_mutants()}
    assert modules and modules - set(TESTS) == set()


def test_each_rule_that_keeps_has_a_mutant_that_reaps():
    names = [mutant.name for mutant in mutants_of((PACKAGE / "core" / "rules.py").read_text())]
    assert names.count("top level: _keep => _reap") == sum(rule.verdict == "Keep" for rule in RULES)


def test_each_module_in_the_table_has_a_mutant():
    sources = {module: (PACKAGE / f"{module}.py").read_text(encoding="utf-8") for module in TESTS}
    assert sources and [module for module, text in sources.items() if not any(mutants_of(text))] == []
