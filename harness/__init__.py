"""Rigbench's harness. The public surface is the command line, the config keys and the record: see docs/design.md."""

__version__ = "0.1.0"
