"""Runs llama.cpp's own converter on a hub model."""

from __future__ import annotations

import os
import runpy
import sys
from pathlib import Path

from harness.contract.forms import ModuleOrigin


def convert_to_gguf(origin: ModuleOrigin, folder: Path, script: str, source: str, outtype: str) -> None:
    """Has the converter at `script` write the model in the folder `source` as model.gguf."""
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    # It puts its own release of gguf before the installed one.
    sys.path.insert(0, str(Path(script).parent))
    sys.dont_write_bytecode = True
    sys.argv = [script, source, "--outfile", str(folder / "model.gguf"), "--outtype", outtype]
    runpy.run_path(script, run_name="__main__")
