"""`rigbench versus KEY=A,B`: whether B is slower than A, from pairs of workers that take turns."""

import sys
from collections.abc import Sequence

from harness.cli.parser import Parser, percent
from harness.cli.progress import Progress, say
from harness.cli.run import Call
from harness.cli.searching import read_search, search_parser, share_within
from harness.config.overrides import Axes
from harness.config.versus import Versus
from harness.errors import UsageError
from harness.launch.listener import Listener
from harness.launch.outcomes import Outcome, SweepResult
from harness.launch.sweep import run_sweep
from harness.plan.expand import expand, first_choices
from harness.results.matchups import StoredMatchup, stored_matchups
from harness.results.pairs import WITHIN
from harness.results.reading import StoredRun

_EXAMPLE = "`versus framework.version=1.16,1.32`"


def build_parser() -> Parser:
    parser = search_parser(
        "versus",
        "KEY=A,B",
        "Whether B is faster or slower than A. The two take turns, in fresh pairs of processes, until that is known. "
        "The other keys are a run's, and each value that they sweep over gets a verdict of its own.",
        within=f"the sides are the same within this; default: {WITHIN * 100:g}",
        budget="for each comparison; default: 2m, and more for slow steps",
    )
    add = parser.add_argument
    add("--fail-slower", type=percent, metavar="PERCENT", help="exit 1 if B is slower by more, or fails; 2 if unknown")
    add("--fail-memory", type=percent, metavar="PERCENT", help="the same for B's peak memory")
    add("--markdown", metavar="FILE", help="also write the answer for a pull request; - is stdout")
    return parser


def asked_versus(axes: Axes, within: float | None, budget_s: float | None, fail_slower: float | None) -> Versus:
    """The first key is the one to compare. The two shares are in percent."""
    share = share_within(within)
    if not axes:
        raise UsageError(f"Name the key to compare and its two values, as in {_EXAMPLE}.")
    gate = None if fail_slower is None else fail_slower / 100
    return Versus(next(iter(axes)), share or min(WITHIN, gate or WITHIN), budget_s, gate)


def run_versus(call: Call, axes: Axes, versus: Versus, listener: Listener) -> SweepResult:
    return run_sweep(call.composer, first_choices(call.composer, axes), expand(call.composer, axes, versus), listener)


def matchups_among(outcomes: Sequence[Outcome]) -> list[StoredMatchup]:
    return stored_matchups(StoredRun(each.folder, each.record) for each in outcomes)


def main(arguments: list[str]) -> int:
    flags = build_parser().parse_intermixed_args(arguments)
    if flags.markdown:
        from harness.report.formats.files import check_targets

        check_targets({"--markdown": flags.markdown} | ({"--json": "-"} if flags.json else {}))
    call = read_search(flags)
    result = run_versus(
        call, call.axes, asked_versus(call.axes, flags.within, flags.budget, flags.fail_slower), Progress()
    )
    if result.outcomes:
        say(f"Records: {result.outcomes[-1].folder.parent}")
    matchups = matchups_among(result.outcomes)
    status = (
        show_verdicts(matchups, (flags.fail_slower, flags.fail_memory), flags.json, flags.markdown)
        if matchups
        else None
    )
    if result.interrupted:
        print("Interrupted. Add resume=true to go on from the pairs so far.", file=sys.stderr)
    elif lost := [each for each in result.outcomes if not each.record.get("pair")]:
        raise UsageError(f"A comparison was not finished. {lost[0].record['reason']}")
    return result.exit_status if result.interrupted or status is None else status


def show_verdicts(
    matchups: Sequence[StoredMatchup],
    gated: tuple[float | None, float | None] = (None, None),
    as_json: bool = False,
    markdown: str | None = None,
) -> int | None:
    """`gated` holds the percentages for time and for memory. Returns the gate's exit status, if there is one."""
    from harness.cli.tables import terminal_width
    from harness.report.compare.versus import Verdicts
    from harness.report.compare.versus_output import versus_json, versus_lead, versus_markdown, versus_text
    from harness.report.formats.files import STDOUT, file_name, save

    verdicts = Verdicts(matchups)
    gate = verdicts.gate(*gated)
    markdown = file_name(markdown or "")
    if markdown == STDOUT:
        # The Markdown goes to a job's summary, and its log should say why it failed too.
        say("\n".join(versus_lead(verdicts, gate)))
    else:
        print(versus_json(verdicts, gate) if as_json else versus_text(verdicts, gate, terminal_width()), end="")
    if markdown:
        save("--markdown", markdown, versus_markdown(verdicts, gate))
    return gate.exit_status if gate else None
