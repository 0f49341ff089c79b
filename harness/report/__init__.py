"""Tables, pages and comparisons from stores of records. Only the names in `__all__` are public."""

from harness.errors import UsageError
from harness.report.formats.frames import load, load_table

__all__ = ["UsageError", "load", "load_table"]
