import sys

from fixers.cli import main

sys.exit(main())
