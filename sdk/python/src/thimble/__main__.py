"""The `thimble` command, which must run from its own place in the installation."""

import os
import signal
import sys

from thimble._library import home


def main() -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    os.execv(home() / "bin/thimble", ["thimble", *sys.argv[1:]])


if __name__ == "__main__":
    main()
