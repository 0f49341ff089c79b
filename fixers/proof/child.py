"""Runs in the user's Python, 3.6 or later, and imports the modules named on its command line.

Arguments: a file to report to, a folder for sys.path, the modules. Nothing else of this package is within its reach.
"""

import importlib
import json
import os
import sys


def main() -> None:
    report_to, site, *modules = sys.argv[1:]
    sys.path[:] = [entry for entry in sys.path if entry]  # The working folder is no part of the install.
    if site not in map(os.path.realpath, sys.path):
        sys.path.insert(0, site)
    for module in modules:
        error = None
        try:
            importlib.import_module(module)
        except BaseException as raised:
            # Packages often wrap the loader's words in advice of their own.
            causes = [cause for cause in (raised, raised.__cause__ or raised.__context__) if cause]
            error = "\n".join(f"{type(cause).__name__}: {cause}" for cause in causes)
        with open(report_to, "a") as report:
            print(json.dumps(error), file=report)
    os._exit(0)  # A module's threads or exit handlers must not delay the exit.


if __name__ == "__main__":
    main()
