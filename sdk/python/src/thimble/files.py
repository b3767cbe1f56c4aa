"""The files of a sandbox. A relative path starts at its `workdir`, and access is as its `user`."""

import os
import re
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Unpack

from thimble._guest import Guest
from thimble._library import Text, encode
from thimble._waits import blocking
from thimble.errors import GuestError, OutputLimitError
from thimble.options import FileOptions
from thimble.results import FileInfo

MAX_FILE_BYTES = 128 << 20
_ENTRIES_MAX = 250_000
_ERRNO_MAX = 123
_NUMBER = rb"(\d{1,20}) "
_ENTRY = re.compile(_NUMBER * 2 + rb"(-?\d{1,20}) " + _NUMBER * 3 + rb"([^\0]{1,4096})")


def _parse_entry(entry: bytes) -> FileInfo:
    if not (match := _ENTRY.fullmatch(entry)):
        raise GuestError("the guest sent a malformed listing")
    *numbers, name = match.groups()
    mode, size_bytes, seconds, nanoseconds, uid, gid = map(int, numbers)
    mtime_ns = seconds * 10**9 + nanoseconds
    return FileInfo(os.fsdecode(name), mode & 0xFFFF, size_bytes, mtime_ns, uid, gid)


def _parse_entries(listing: bytes) -> list[FileInfo]:
    if listing.count(b"\0") > _ENTRIES_MAX:
        raise OutputLimitError(f"the folder has over {_ENTRIES_MAX} entries; list it by a command")
    return [*map(_parse_entry, listing.split(b"\0")[:-1])]


class AsyncFiles:
    def __init__(self, guest: Guest) -> None:
        self._guest = guest

    async def _builtin(
        self,
        name: str,
        path: Text,
        options: FileOptions,
        data: bytes | None = None,
        max_bytes: int = MAX_FILE_BYTES,
    ) -> bytes:
        timeout = options.pop("timeout", None)
        result = await self._guest.run(
            [name, path], {**options, "builtin": True}, data, timeout, max_bytes, ends_at_limit=True
        )
        if result.returncode > _ERRNO_MAX:
            raise GuestError(result.message or f"the guest was killed at {name} {path!r}")
        if result.returncode:
            raise OSError(result.returncode, os.strerror(result.returncode), os.fsdecode(path))
        return result.stdout

    async def read_bytes(
        self, path: Text, *, max_bytes: int = MAX_FILE_BYTES, **options: Unpack[FileOptions]
    ) -> bytes:
        return await self._builtin("read", path, options, max_bytes=max_bytes)

    async def read_text(
        self,
        path: Text,
        *,
        encoding: str = "utf-8",
        max_bytes: int = MAX_FILE_BYTES,
        **options: Unpack[FileOptions],
    ) -> str:
        return (await self.read_bytes(path, max_bytes=max_bytes, **options)).decode(encoding)

    async def write(self, path: Text, data: bytes | str, **options: Unpack[FileOptions]) -> None:
        """Makes the missing folders. A file that exists keeps its mode and owner."""
        await self._builtin(
            "write", path, options, data.encode() if isinstance(data, str) else data
        )

    async def stat(self, path: Text, **options: Unpack[FileOptions]) -> FileInfo:
        """Follows symbolic links."""
        if entries := _parse_entries(await self._builtin("stat", path, options)):
            return replace(entries[0], name=PurePosixPath(os.fsdecode(path)).name)
        raise GuestError("the guest sent an empty listing")

    async def list(self, path: Text = ".", **options: Unpack[FileOptions]) -> list[FileInfo]:
        """Sorted by name. A symbolic link is listed as itself."""
        entries = _parse_entries(await self._builtin("list", path, options))
        if any("/" in entry.name or entry.name in ("", ".", "..") for entry in entries):
            raise GuestError("the guest listed a name that no folder can hold")
        return sorted(entries, key=lambda entry: entry.name)

    async def remove(
        self, path: Text, *, recursive: bool = False, **options: Unpack[FileOptions]
    ) -> None:
        await self._builtin("remove-tree" if recursive else "remove", path, options)

    async def upload(self, host_path: Text, guest_path: Text) -> None:
        """Copies a file or a tree in, as `thimble cp` does."""
        await self._guest.call("copy_in", encode(host_path), encode(guest_path))

    async def download(self, guest_path: Text, host_path: Text) -> None:
        """Copies a file or a tree out. Nothing is written outside `host_path`."""
        await self._guest.call("copy_out", encode(guest_path), encode(host_path))


class Files:
    def __init__(self, inner: AsyncFiles) -> None:
        self._inner = inner

    read_bytes = blocking(AsyncFiles.read_bytes)
    read_text = blocking(AsyncFiles.read_text)
    write = blocking(AsyncFiles.write)
    stat = blocking(AsyncFiles.stat)
    list = blocking(AsyncFiles.list)
    remove = blocking(AsyncFiles.remove)
    upload = blocking(AsyncFiles.upload)
    download = blocking(AsyncFiles.download)
