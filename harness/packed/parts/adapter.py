"""Runs the model through the adapter that timed it, for a framework whose recipe has no code of its own for that."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

MODEL = Path(__file__).parent / "model"

# The model is built layer by layer, by the adapter that timed it. Copy support/ along with this file.
sys.path.insert(0, str(MODEL.parent / "support"))
from harness.packed.adapted import AdaptedModel  # noqa: E402

model: Any = AdaptedModel(MODEL)
run, make_decoder = model.run, model.make_decoder
