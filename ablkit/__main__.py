"""Runs the command line as `python -m ablkit`."""

from ablkit.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
