"""Passes a migration from stdin to stdout, and gives its states this machine's TSC rate.

A rig cannot scale a TSC, and each measures its own rate. It ends after the sender's last message.
"""

import sys
from dataclasses import replace

from harness.migration import OPENING, read_message
from harness.paths import ARCH
from harness.saved_state import host_tsc_khz, with_tsc_khz


def main():
    source, sink = sys.stdin.buffer, sys.stdout.buffer
    sink.write(source.read(len(OPENING)))
    while message := read_message(source.read):
        if message.kind == "STATE" and ARCH == "x86_64":
            message = replace(message, payload=with_tsc_khz(message.payload, host_tsc_khz()))
        sink.write(message.pack())
        sink.flush()
        if message.kind == "GO":
            return


if __name__ == "__main__":
    main()
