"""NNabla, with a step that does what the variable FAULT names. It notes its processes in the file PIDS."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from harness.contract.adapter import Step
from harness.worker.importing import import_file

RECIPES = Path(__file__).parents[2] / "recipes"
FAULT = os.environ["FAULT"]
SLEEPER = [sys.executable, "-c", "import time; time.sleep(900)"]
GLUTTON = [sys.executable, "-c", "import time; kept = b'x' * 300 * 2**20; time.sleep(900)"]

if FAULT == "import":
    raise ImportError("libgone.so.1: cannot open shared object file")


def misbehave():
    children = [subprocess.Popen(SLEEPER)]
    if sys.platform == "linux":
        children.append(subprocess.Popen(SLEEPER, start_new_session=True, env={}))
    if FAULT == "gluttons":
        children += [subprocess.Popen(GLUTTON) for _ in range(4)]
    draft = Path(os.environ["PIDS"] + ".draft")
    draft.write_text(" ".join(str(pid) for pid in [os.getpid(), *(child.pid for child in children)]))
    draft.replace(os.environ["PIDS"])
    if FAULT == "segfault":
        ctypes.string_at(0)
    elif FAULT == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif FAULT == "quits":
        os._exit(0)
    elif FAULT == "raises":
        raise ValueError("the step's own words")
    elif FAULT == "allocates":
        return b"x" * 2**31
    elif FAULT == "floods":
        for _ in range(100):
            print('{"finished": true} out of memory ' * 30_000)
    elif FAULT == "floods_forever":
        while True:
            print("x" * 10_000)
    elif FAULT in ("hangs", "gluttons"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(900)
    return None


class Misbehaving(import_file("shipped", str(RECIPES / "nnabla/adapter.py")).ADAPTER):
    def compile(self, *arguments):
        step = super().compile(*arguments)
        calls = []

        def run():
            calls.append(None)
            if len(calls) == 2:
                misbehave()
            return step.run()

        return Step(run, step.read)


ADAPTER = Misbehaving
