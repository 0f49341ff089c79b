"""`rigbench pack RUN_DIR --to DIR`: makes a folder that runs that setup anywhere."""

from harness.api.pack import place_for_pack, read_run_to_pack, run_pack
from harness.cli.consent import ask_consent, show_untrusted
from harness.config.composer import Composer
from harness.config.flags import Parser
from harness.executors.progress import Messages, say
from harness.records.store import RESULT
from harness.report.formats.exports import as_json


def build_parser() -> Parser:
    """Returns the parser of the command's flags."""
    description = "Make a folder that holds a run's model, runtime and Python, and that proves its answers anywhere."
    parser = Parser(prog="rigbench pack", description=description)
    add = parser.add_argument
    add("folder", metavar="RUN_DIR", help=f"the folder that holds {RESULT}")
    add("settings", nargs="*", metavar="key=value", help="platform=mac, platform.arch, or a moved file's path")
    add("--to", metavar="DIR", required=True, help="the new folder")
    add_examples_flag(parser)
    add("--json", action="store_true", help="print what was packed as JSON")
    add("--trust", action="store_true", help="run what someone else's run names, without asking")
    return parser


def add_examples_flag(parser: Parser) -> None:
    """Adds the flag that lets the user's own examples into a pack."""
    help_text = "put a few of your own examples into the pack, in place of made-up ones"
    parser.add_argument("--with-examples", action="store_true", help=help_text)


def main(arguments: list[str]) -> int:
    """Runs the command, and returns its exit status."""
    flags, composer, listener = build_parser().parse_intermixed_args(arguments), Composer(), Messages()
    stored, platform = read_run_to_pack(flags.folder, flags.settings, composer, listener)
    folder = place_for_pack(flags.to)
    show_untrusted(stored.untrusted, say)
    if stored.untrusted and not flags.trust:
        ask_consent()
    packed = run_pack(stored, platform, folder, composer, listener, flags.with_examples)
    print(as_json(packed.data) if flags.json else packed.text, end="")
    return 0
