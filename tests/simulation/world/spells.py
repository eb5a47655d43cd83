"""Periods in which a service was failing, or something was being changed."""

from dataclasses import dataclass

CHANGE = "a change"  # an edit, a restart or the like, where the cause is not a service


@dataclass(eq=False)
class Spell:
    cause: str
    since: float
    until: float
    is_total: bool = True  # every call failed, and not just some


class Spells(list):
    def none_between(self, causes, since, until):
        return not any(each.cause in causes and each.since <= until and each.until >= since for each in self)

    def longest_calm(self, causes, since, until):
        longest = 0
        for spell in sorted((each for each in self if each.cause in causes), key=lambda each: each.since):
            longest, since = max(longest, min(spell.since, until) - since), max(since, spell.until)
        return max(longest, until - since)
