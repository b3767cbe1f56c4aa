"""The files of a sandbox. A relative path starts at its `workdir`, and access is as its `user`."""

import os

from thimble._guest import Guest
from thimble._library import Text, encode
from thimble._waits import blocking
from thimble.errors import GuestError
from thimble.results import FileInfo

MAX_FILE_BYTES = 128 << 20
_ERRNO_MAX = 123


def _parse_entries(listing: bytes) -> list[FileInfo]:
    entries = []
    try:
        for entry in listing.split(b"\0")[:-1]:
            *numbers, name = entry.split(b" ", 6)
            mode, size_bytes, seconds, nanoseconds, uid, gid = map(int, numbers)
            mtime_ns = seconds * 10**9 + nanoseconds
            entries.append(
                FileInfo(os.fsdecode(name), mode & 0xFFFF, size_bytes, mtime_ns, uid, gid)
            )
    except ValueError:
        raise GuestError("the guest sent a malformed listing") from None
    return entries


class AsyncFiles:
    def __init__(self, guest: Guest) -> None:
        self._guest = guest

    async def _builtin(
        self, name: str, path: Text, data: bytes | None = None, max_bytes: int = MAX_FILE_BYTES
    ) -> bytes:
        result = await self._guest.run(
            [name, path], {"builtin": True}, data, max_bytes=max_bytes, ends_at_limit=True
        )
        if result.returncode > _ERRNO_MAX:
            raise GuestError(result.message or f"the guest was killed at {name} {path!r}")
        if result.returncode:
            raise OSError(result.returncode, os.strerror(result.returncode), os.fsdecode(path))
        return result.stdout

    async def read_bytes(self, path: Text, *, max_bytes: int = MAX_FILE_BYTES) -> bytes:
        return await self._builtin("read", path, max_bytes=max_bytes)

    async def read_text(
        self, path: Text, *, encoding: str = "utf-8", max_bytes: int = MAX_FILE_BYTES
    ) -> str:
        return (await self.read_bytes(path, max_bytes=max_bytes)).decode(encoding)

    async def write(self, path: Text, data: bytes | str) -> None:
        """Makes the missing folders. A file that exists keeps its mode and owner."""
        await self._builtin("write", path, data.encode() if isinstance(data, str) else data)

    async def stat(self, path: Text) -> FileInfo:
        """Follows symbolic links."""
        if entries := _parse_entries(await self._builtin("stat", path)):
            return entries[0]
        raise GuestError("the guest sent an empty listing")

    async def list(self, path: Text = ".") -> list[FileInfo]:
        """Sorted by name. A symbolic link is listed as itself."""
        entries = _parse_entries(await self._builtin("list", path))
        if any("/" in entry.name or entry.name in ("", ".", "..") for entry in entries):
            raise GuestError("the guest listed a name that no folder can hold")
        return sorted(entries, key=lambda entry: entry.name)

    async def remove(self, path: Text, *, recursive: bool = False) -> None:
        await self._builtin("remove-tree" if recursive else "remove", path)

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
