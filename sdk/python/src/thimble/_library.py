"""libthimble through ctypes: its prototypes, its errors, and the lifetime of its handles."""

import ctypes
import functools
import itertools
import json
import os
import threading
import weakref
from collections.abc import Iterable
from ctypes import c_char_p, c_int, c_size_t, c_ssize_t, c_uint, c_ulonglong, c_void_p
from pathlib import Path
from typing import Any

from thimble import errors

Text = str | bytes | os.PathLike[str]

_MESSAGE = ctypes.c_char * 1024


class CancelledCallError(errors.ThimbleError):
    """The thread's cancelling descriptor became readable. It never reaches the package's user."""


_ERRORS = {
    1: errors.HostError,
    2: errors.InvalidError,
    3: errors.NotFoundError,
    4: errors.BusyError,
    5: errors.ExpiredError,
    6: errors.EndedError,
    7: errors.GuestError,
    8: CancelledCallError,
    9: errors.UndecidedError,
}
_TYPES = {
    "v": None,
    "p": c_void_p,
    "s": c_char_p,
    "i": c_int,
    "u": c_uint,
    "z": c_size_t,
    "n": c_ssize_t,
    "q": c_ulonglong,
}
# The result and the arguments, as letters of _TYPES. call() adds the error, which is the last.
_PROTOTYPES = {
    "apply": "pppup",
    "close": "vp",
    "command_free": "vp",
    "command_new": "ppp",
    "command_set": "ipssp",
    "commit": "ppsip",
    "config_free": "vp",
    "config_load_policy": "ipsp",
    "config_new": "pp",
    "config_set": "ipssp",
    "copy_in": "ipssp",
    "copy_out": "ipssp",
    "detached_kill": "ipqip",
    "detached_list": "ppp",
    "detached_watch": "ppqup",
    "diff": "pppp",
    "diff_patch": "ippip",
    "exec": "pppp",
    "fork": "ippupzpp",
    "host_port": "ipup",
    "inspect": "ppp",
    "list_labelled": "ppp",
    "migrate_through": "pppiip",
    "name": "sp",
    "open": "psp",
    "pause": "ipp",
    "process_close": "vp",
    "process_close_stdin": "ipp",
    "process_fd": "ip",
    "process_id": "qp",
    "process_out_of_memory": "ip",
    "process_read": "ippzpip",
    "process_refusals": "ppp",
    "process_resize": "ipuup",
    "process_signal": "ipip",
    "process_status": "ippp",
    "process_write": "npszp",
    "record_close": "vp",
    "record_open": "psp",
    "record_read": "ippip",
    "resume": "ipp",
    "set_cancel_fd": "vi",
    "set_rules": "ippp",
    "sleep": "ipp",
    "snapshot": "ipsup",
    "start": "ppup",
    "stats": "ppp",
    "stop": "ipp",
    "trim": "ppp",
    "wake": "ipp",
    "warning": "spz",
}
_LIBC_PROTOTYPES = {"free": "vp", "timerfd_create": "iii", "timerfd_settime": "iiipp"}


class Failure(ctypes.Structure):
    _fields_ = (("code", c_int), ("message", _MESSAGE))

    def exception(self) -> errors.ThimbleError:
        # The library may have cut a long message within a character.
        return _ERRORS.get(self.code, errors.ThimbleError)(self.message.decode(errors="replace"))


class RawStatus(ctypes.Structure):
    _fields_ = (("code", c_int), ("signal", c_int), ("timed_out", c_int), ("message", _MESSAGE))


def home() -> Path:
    """The installation: the package's own, unless THIMBLE_HOME names another."""
    return Path(os.environ.get("THIMBLE_HOME") or Path(__file__).parent / "_native")


@functools.cache
def functions() -> dict[str, Any]:
    try:
        library = ctypes.CDLL(str(home() / "lib/libthimble.so.0"))
        found: dict[str, Any] = {name: library[f"thimble_{name}"] for name in _PROTOTYPES}
    except (OSError, AttributeError) as error:
        raise errors.HostError(f"{error}; install the package again, or set THIMBLE_HOME") from None
    found |= {name: ctypes.CDLL(None)[name] for name in _LIBC_PROTOTYPES}
    for name, letters in (_PROTOTYPES | _LIBC_PROTOTYPES).items():
        found[name].restype, *found[name].argtypes = (_TYPES[letter] for letter in letters)
    return found


def plain(name: str, *arguments: object) -> Any:
    """For a function that cannot fail."""
    return functions()[name](*arguments)


def call(name: str, *arguments: object) -> Any:
    failure = Failure()
    result = functions()[name](*arguments, ctypes.byref(failure))
    if result is None or result == -1:
        raise failure.exception()
    return result


def call_json(name: str, *arguments: object) -> Any:
    address = call(name, *arguments)
    try:
        return json.loads(ctypes.string_at(address))
    finally:
        plain("free", address)


def encode(text: Text) -> bytes:
    if b"\0" in (encoded := os.fsencode(text)):
        raise errors.InvalidError("an argument or an option has an embedded null byte; remove it")
    return encoded


def encode_all(texts: Iterable[Text]) -> "ctypes.Array[c_char_p]":
    encoded = [*map(encode, texts), None]
    return (c_char_p * len(encoded))(*encoded)


class Handle:
    """`with` gives its address. It is released once it is closed or unreachable, and not in use."""

    def __init__(self, address: int, releaser: str, parent: "Handle | None" = None) -> None:
        """It uses `parent`, which thereby outlives it. An address of 0 is left to acquire()."""
        if parent:
            parent.__enter__()
        self._parent = parent
        self._addresses = [address]
        self._users: int = 0
        # The garbage collector may release a child, and so leave its parent, at any moment.
        self._lock: threading.RLock = threading.RLock()
        self._release: Any = weakref.finalize(self, _release, self._addresses, releaser, parent)
        self._release.atexit = False  # type: ignore[misc] # A thread may still use it.
        self.is_closed = False
        self.is_child = parent is not None
        _handles[id(self)] = self

    def acquire(self, name: str, arguments: tuple[object, ...]) -> None:
        """Takes its address from a function of the parent's."""
        assert self._parent
        failure = Failure()
        calls = [(self._parent._addresses[-1], *arguments, ctypes.byref(failure))]
        with self:
            # No bytecode runs between the call and the store, so Ctrl-C cannot lose the result.
            self._addresses.extend(itertools.starmap(functions()[name], calls))
        if not self._addresses[-1]:
            raise failure.exception()

    def __enter__(self) -> int:
        with self._lock:
            if self.is_closed:
                raise errors.EndedError("this was closed")
            self._users += 1
        return self._addresses[-1]

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            is_last = self.is_closed and self._users == 0
        if is_last:
            self._release()

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
            is_unused = self._users == 0
        if is_unused:
            self._release()


_handles: "weakref.WeakValueDictionary[int, Handle]" = weakref.WeakValueDictionary()


def _release(addresses: list[int], releaser: str, parent: Handle | None) -> None:
    plain(releaser, addresses[-1])
    if parent:
        parent.__exit__()


def _forget_after_fork() -> None:
    """A child's copy of a handle would keep its sandbox alive after the parent's death."""
    handles = sorted(_handles.values(), key=lambda handle: not handle.is_child)
    for handle in handles:
        handle._lock, handle.is_closed = threading.RLock(), True
    for handle in handles:
        handle._release()


os.register_at_fork(after_in_child=_forget_after_fork)
