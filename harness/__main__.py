import sys

if __name__ == "__main__":
    from harness.cli.main import main

    sys.exit(main())
