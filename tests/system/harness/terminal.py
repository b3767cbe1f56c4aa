"""A pseudo-terminal for a monitor's console."""

import fcntl
import os
import struct
import termios


class Terminal:
    def __init__(self, lab):
        self.master, self.slave = os.openpty()
        lab.defer(os.close, self.master)
        lab.defer(os.close, self.slave)
        self.streams = {"stdin": self.slave, "stdout": self.slave}
        self.resize(24, 80)
        self._state_at_first = self._state()

    def _state(self):
        return termios.tcgetattr(self.slave), fcntl.fcntl(self.slave, fcntl.F_GETFL)

    def is_as_at_first(self):
        return self._state() == self._state_at_first

    def is_raw(self):
        return not termios.tcgetattr(self.slave)[3] & (termios.ICANON | termios.ECHO | termios.ISIG)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
