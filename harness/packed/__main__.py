"""The entry point, which a pack's `run` starts by its path."""

import sys
from pathlib import Path

if __name__ == "__main__":
    support = Path(__file__).resolve().parents[2]
    sys.path.insert(0, str(support))
    from harness.packed.commands import main

    sys.exit(main(support.parent))
