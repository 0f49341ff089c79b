"""Finds the fewest layers that a quantised setup must keep in floats to be right, and within its limit on the loss."""

from collections.abc import Callable, Generator, Sequence

from harness.search.search import Question, Trial

# Each layer that is tried for being needless costs a run.
_MOST_DOUBTED = 8
# Runs the setup with these layers in floats, and tells whether it passes. None ends the search.
Attempt = Callable[[Sequence[str]], Generator[Question, Trial, bool | None]]


def fewest_layers(ranked: Sequence[str], attempt: Attempt) -> Generator[Question, Trial, list[str] | None]:
    """Returns the fewest layers that were found to do, or None. `ranked` has the most harmful layer first.

    It doubles their number until that is enough, halves its way back, and then tries to do without each but the last.
    """
    # With every layer in floats it would be no int8.
    too_few, count, most = 0, 1, len(ranked) - 1
    while True:
        if count > most or (passes := (yield from attempt(ranked[:count]))) is None:
            return None
        if passes:
            break
        too_few, count = count, max(min(2 * count, most), count + 1)
    while count - too_few > 1:
        middle = (too_few + count) // 2
        if (passes := (yield from attempt(ranked[:middle]))) is None:
            return list(ranked[:count])
        too_few, count = (too_few, middle) if passes else (middle, count)
    kept = list(ranked[:count])
    for doubted in kept[-2::-1][:_MOST_DOUBTED]:
        fewer = [each for each in kept if each != doubted]
        if (passes := (yield from attempt(fewer))) is None:
            break
        kept = fewer if passes else kept
    return kept
