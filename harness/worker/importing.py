"""Imports an adapter or a user's script by its path."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
from types import ModuleType


def import_file(name: str, file: str, copy: str | None = None) -> ModuleType:
    """Its text is read from `copy`, if there is one. It still takes itself for the file."""
    loader = importlib.machinery.SourceFileLoader(name, file)
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # From the source: cached bytecode would litter the user's folder, and can miss an edit within the same second.
    exec(compile(loader.get_data(copy or file), file, "exec", dont_inherit=True), vars(module))
    return module
