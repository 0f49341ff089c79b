"""The top operators of each profiled point, under a sweep's table."""

import statistics
from collections.abc import Sequence

from harness.cli.tables import terminal_width
from harness.printable import one_line
from harness.report.formats.terminal import draw, paragraph
from harness.report.operators import accounted_for, top_operators
from harness.results.axes import flat_request, format_setting, varying_keys
from harness.results.profiles import operator_shares, why_no_profile
from harness.results.store import RecordData


def print_profiles(points: Sequence[Sequence[RecordData]]) -> None:
    """Each point is given as its rounds."""
    requests = [flat_request(rounds[0]["request"]) | {"round": None} for rounds in points]
    keys = varying_keys(requests)
    for request, rounds in zip(requests, points, strict=True):
        if shares := operator_shares(rounds):
            step_s = statistics.median(each["timings"]["median_s"] for each in rounds if each["timings"])
            print()
            if keys:
                print(one_line(" ".join(f"{key}={format_setting(key, request.get(key))}" for key in keys)))
            print(draw(top_operators(shares, step_s), terminal_width()), accounted_for(shares), sep="\n")
    for note in why_no_profile(record for rounds in points for record in rounds):
        print(f"\n{paragraph(note, hanging='')}")
    print()
