"""What a reader left out, counted for the user."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator

from tqdm import tqdm

Warn = Callable[[str], None]


def warn_on_stderr(message: str) -> None:
    tqdm.write(f"Warning: {message}", file=sys.stderr)


class Notes:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._ignored: dict[str, dict[str, None]] = {}
        self._doubts: set[str] = set()

    def drop(self, what: str, count: int, example: str) -> None:
        self._counts[what] += count
        self._examples.setdefault(what, example)

    def ignore(self, what: str, *names: str) -> None:
        self._ignored.setdefault(what, {}).update(dict.fromkeys(names))

    def doubt(self, message: str) -> None:
        self._doubts.add(message)

    def update(self, other: "Notes") -> None:
        self._doubts |= other._doubts
        for what, count in other._counts.items():
            self.drop(what, count, other._examples[what])
        for what, names in other._ignored.items():
            self.ignore(what, *names)

    def messages(self) -> Iterator[str]:
        yield from sorted(self._doubts)
        for what, names in self._ignored.items():
            if names:
                more = f" and {len(names) - 20} more" if len(names) > 20 else ""
                yield f"Ignored {what}: {', '.join(map(repr, list(names)[:20]))}{more}."
        for what, count in self._counts.items():
            yield f"Dropped {count:,} {what}, such as {self._examples[what]}."
