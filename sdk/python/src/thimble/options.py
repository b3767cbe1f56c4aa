"""The keywords of a sandbox and of a command, and how the library gets them."""

import contextlib
import ctypes
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypedDict

from thimble._library import Text, call, encode, encode_all, plain
from thimble.errors import InvalidError

Command = str | Sequence[Text]
Texts = Text | Sequence[Text]
Pairs = Mapping[str, str] | Sequence[str]


class Options(TypedDict, total=False):
    """Those of a policy, with _ for -. A bare size is in MiB, and a bare time in seconds."""

    policy: Text | None
    name: str | None
    label: Pairs | None
    image: str | None
    pull: Literal["missing", "always", "never"] | None
    rootfs: Text | None
    from_: Text | None
    cold: bool | None
    cpus: int | None
    cpu: Literal["host", "x86-64-v2", "x86-64-v3"] | None
    memory: int | str | None
    hostname: str | None
    kernel: Text | None
    initrd: Text | None
    cmdline: str | None
    init: str | None
    cloud_init: Text | None
    env: Pairs | None
    env_file: Texts | None
    workdir: str | None
    user: str | None
    volume: Texts | None
    hide: Texts | None
    protect: Texts | None
    scratch: int | str | None
    workspace: Text | None
    disk: Texts | None
    allow: Texts | None
    deny: Texts | None
    secret: Texts | None
    net: str | None
    dns: Texts | None
    address: Texts | None
    gateway: Texts | None
    publish: int | str | Sequence[int | str] | None
    forward: Texts | None
    timeout: float | str | None
    copy_limit: int | str | None
    cgroup: Text | None
    jail: Literal["auto", "strict"] | None
    idle_sleep: float | str | None
    track_dirty_pages: bool | None
    events: Text | None
    console: Text | None
    trace: Text | None
    trace_limit: int | str | None


class CommandOptions(TypedDict, total=False):
    """`env` adds to the sandbox's variables. `memory` and `pids_limit` hold for this command."""

    workdir: Text | None
    cwd: Text | None  # subprocess's name for `workdir`.
    env: Pairs | None
    env_file: Texts | None
    user: str | None
    memory: int | str | None
    pids_limit: int | None


class FileOptions(TypedDict, total=False):
    """`user` replaces the sandbox's. Without a `timeout`, the guest may take for ever."""

    user: str | None
    timeout: float | None


def seconds(timeout: float | None) -> float | None:
    """To the library, a whole 0 would mean no limit."""
    return None if timeout is None else float(timeout)


def texts_of(value: object) -> Iterator[Text]:
    match value:
        case None:
            pass
        case str() | bytes() | os.PathLike():
            yield value
        case bool() | int():
            yield str(value).lower()
        case float():
            if not math.isfinite(value):
                raise InvalidError(f"{value} is no time; give None for no limit")
            yield f"{max(1, round(value * 1000))}ms"
        case Mapping():
            for key, item in value.items():
                if "=" in key:
                    raise InvalidError(f"the name {key!r} holds a =; remove it")
                yield f"{key}={item}"
        case Sequence():
            for item in value:
                yield from texts_of(item)
        case _:
            raise TypeError(f"an option cannot be a {type(value).__name__}")


def encode_command(command: Command) -> "ctypes.Array[ctypes.c_char_p]":
    return encode_all(["/bin/sh", "-c", command] if isinstance(command, str) else command)


def _set_all(setter: str, address: int, options: Mapping[str, object]) -> None:
    for keyword, value in options.items():
        if value is None:
            continue
        name = "workdir" if keyword == "cwd" else keyword.rstrip("_").replace("_", "-")
        for text in texts_of(value):
            call(setter, address, encode(name), encode(text))


@contextlib.contextmanager
def configuration(options: Mapping[str, object]) -> Iterator[int]:
    address = call("config_new")
    try:
        for path in texts_of(options.get("policy")):
            call("config_load_policy", address, encode(path))
        _set_all("config_set", address, {**options, "policy": None})
        yield address
    finally:
        plain("config_free", address)


@contextlib.contextmanager
def specification(command: Command, options: Mapping[str, object]) -> Iterator[int]:
    address = call("command_new", encode_command(command))
    try:
        _set_all("command_set", address, options)
        yield address
    finally:
        plain("command_free", address)
