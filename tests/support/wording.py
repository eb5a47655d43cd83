"""Sentences may change from one release to the next, so tests check only the facts that one gives."""


class Naming:
    """Equal to any text that has each of `facts`, and none of `without`."""

    __hash__ = None

    def __init__(self, *facts, without=()):
        assert facts, "an empty text would pass"
        self._facts, self._without = facts, without

    def __eq__(self, text):
        return (
            isinstance(text, str)
            and all(fact in text for fact in self._facts)
            and not any(fact in text for fact in self._without)
        )

    def __repr__(self):
        return f"<text with {self._facts} and without {self._without}>"
