"""The command line of a pack. The runtime is imported only once the machine is known to suit it."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import json
import os
import signal
import sys
from pathlib import Path
from typing import IO, Any

from harness.errors import RigbenchError, UsageError
from harness.packed.machine import require_suitable
from harness.packed.manifest import Manifest

_REMEDY = "Copy the pack again. If it is whole, run and pack the model on this kind of machine."


def _build_parser(manifest: Manifest) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="run", description=f"{manifest.title}.")
    commands = parser.add_subparsers(dest="command", required=True)
    check = commands.add_parser("check", help="prove the answers on this machine, and time a step")
    check.add_argument("--json", action="store_true", help="print the result as JSON")
    check.add_argument("--seconds", type=_seconds, default=2.0, help="how long to time steps for; default: 2")
    predict = commands.add_parser("predict", help="answer your own examples")
    given = predict.add_mutually_exclusive_group(required=True)
    given.add_argument("input", nargs="?", type=Path, metavar="INPUT", help="a file or a folder, as for model.input")
    predict.add_argument("--to", type=Path, metavar="FILE", help="a .jsonl, .json, .csv, .npz or .npy file to write")
    if manifest.kind == "text":
        given.add_argument("--text", help="one text, in place of a file")
        predict.add_argument("--text-column", metavar="NAME", help="the table's column that holds the texts")
    if manifest.new_tokens:
        predict.add_argument("--new-tokens", type=_count, metavar="N", help=f"at most; default: {manifest.new_tokens}")
    if manifest.new_tokens and manifest.kind:
        predict.add_argument("--chat", action="store_true", help="put each prompt into the model's chat template")
    commands.add_parser("python", help="start the pack's Python, in which `import inference` works")
    return parser


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError("give a whole number from 1")
    return int(text)


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise argparse.ArgumentTypeError("give a number from 0")
    return float(text)


def main(pack: Path) -> int:
    """Runs the command line, and returns its exit status."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Runtimes print what they like, and none of it may get among the answers.
    out = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    try:
        manifest = Manifest.read(pack)
        with out:
            with contextlib.redirect_stdout(out):
                flags = _build_parser(manifest).parse_args()
            return (_check if flags.command == "check" else _predict)(manifest, pack, flags, out)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except Exception as error:
        # Runtimes' exceptions share no base class.
        print(f"error: {_explain(error)}", file=sys.stderr)
        return error.exit_status if isinstance(error, RigbenchError) else 1


def _explain(error: Exception) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, RigbenchError):
        return text.replace("model.input: ", "").replace("model.text_column", "--text-column")
    return f"{type(error).__name__}: {text[:600].rstrip('.')}. If your input is not the cause, `run check` will fail."


def _import_inference(manifest: Manifest, pack: Path) -> Any:
    require_suitable(manifest)
    sys.path.insert(0, str(pack))
    return importlib.import_module("inference")


def _check(manifest: Manifest, pack: Path, flags: argparse.Namespace, out: IO[str]) -> int:
    result: dict[str, Any] = {"passed": False, "median_s": None}
    try:
        inference = _import_inference(manifest, pack)
        result = importlib.import_module("harness.packed.check").check(inference, manifest, pack, flags.seconds)
        advice = _REMEDY
    except RigbenchError as error:
        result["reason"], advice = _explain(error), ""
    except Exception as error:
        cause = " ".join(str(error).split())[:600].rstrip(".")
        result["reason"], advice = f"It gave no answers. {type(error).__name__}: {cause}.", _REMEDY
    if flags.json:
        print(json.dumps(result, indent=2), file=out)
    elif result["passed"]:
        earlier = f" It took {_duration(manifest.run_median_s)} in the run." if manifest.run_median_s else ""
        print(f"Passed: {manifest.title} gives the right answers to {result['examples']} examples.", file=out)
        print(f"A step takes {_duration(result['median_s'])} here.{earlier}", file=out)
    else:
        print(f"Failed. {result['reason']} {advice}".rstrip(), file=out)
    return int(not result["passed"])


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def _predict(manifest: Manifest, pack: Path, flags: argparse.Namespace, out: IO[str]) -> int:
    if flags.to and flags.input and flags.to.exists() and flags.input.exists() and flags.to.samefile(flags.input):
        raise UsageError(f"--to {flags.to} would overwrite the input. Name another file.")
    inference = _import_inference(manifest, pack)
    from harness.packed import predict, writing

    options = {name: value for name in ("new_tokens", "chat") if (value := getattr(flags, name, None))}
    if flags.input:
        answers = predict.answer_file(inference, manifest, flags.input, getattr(flags, "text_column", None), **options)
    else:
        answers = predict.answer_examples(inference, manifest, [flags.text], ["--text"], **options)
    if flags.to:
        writing.write_file(answers, flags.to)
    else:
        writing.write_lines(answers, out)
    return 0
