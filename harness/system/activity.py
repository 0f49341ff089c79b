"""Lets long work tell how far it has come, to whoever shows that the call goes on."""

import contextlib
from collections.abc import Callable, Iterator

_under_way: list[Callable[[], str]] = []


@contextlib.contextmanager
def counting(done: Callable[[], str]) -> Iterator[None]:
    """Marks work of which `done` says how much is finished, as in "20 of 500 examples". Another thread calls it."""
    _under_way.append(done)
    try:
        yield
    finally:
        _under_way.remove(done)


def done_so_far() -> str:
    """Returns what the innermost work that counts has finished, or nothing if there is none."""
    return "".join(done() for done in _under_way[-1:])
