#!/usr/bin/env python3
"""The BIDS App entry point: the same as `bids-wmclass`."""

from bids_wmclass.cli.app import main

if __name__ == "__main__":
    raise SystemExit(main())
