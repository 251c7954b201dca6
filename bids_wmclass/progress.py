"""How long jobs tell a display what they have done."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]
Progress = Callable[[str, int], AbstractContextManager[Advance]]
"""Used as `with progress("Permuting", 99) as advance: ...; advance(1)`."""


@contextmanager
def silent(description: str, total: int) -> Iterator[Advance]:
    """The `Progress` that shows nothing."""
    yield lambda steps: None
