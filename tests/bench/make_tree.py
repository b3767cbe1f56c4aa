"""Writes a tar file of SHAPE with COUNT entries to stdout, for the benchmarks."""

import random
import sys
import tarfile
from collections.abc import Callable, Iterator

FILES_PER_DIRECTORY = 100
PROJECT_FAN_OUT = 20
chance = random.Random(1)

Member = tuple[tarfile.TarInfo, bytes]


def member(
    name: str, content: bytes = b"", kind: bytes = tarfile.REGTYPE, link: str = ""
) -> Member:
    header = tarfile.TarInfo(name)
    header.size, header.type, header.linkname = len(content), kind, link
    return header, content


def wide(count: int) -> Iterator[Member]:
    """One directory, in no order."""
    for number in chance.sample(range(count), count):
        yield member(f"wide/file-{number}", chance.randbytes(number % 200))


def one_size(count: int) -> Iterator[Member]:
    """Files that differ only in their last bytes."""
    for number in range(count):
        yield member(f"{number // FILES_PER_DIRECTORY}/{number}", b"%01000d" % number)


def mixed(count: int) -> Iterator[Member]:
    """Directories at many depths, links of both kinds, equal files and a few large ones."""
    directories = ["top"]
    for number in range(count):
        name = f"{directories[-1]}/{number:x}"
        if number % 20 == 19:
            directories.append(f"{chance.choice(directories)}/{number:x}")
            yield member(directories[-1], kind=tarfile.DIRTYPE)
        elif number % 20 in (1, 2):
            yield member(name, kind=tarfile.SYMTYPE, link=f"../{number}")
        elif number % 20 == 3:
            yield member(name, kind=tarfile.LNKTYPE, link="top/0")
        elif number % 20 == 4:
            yield member(name, b"the same licence\n" * 50)
        else:
            size_bytes = 100_000 if number % 1000 == 5 else chance.randrange(1000)
            yield member(name, chance.randbytes(size_bytes).hex().encode())


def project(count: int, most_bytes: int) -> Iterator[Member]:
    """Files below two levels of small directories, which have no entries of their own."""
    for number in range(count):
        inner = number // PROJECT_FAN_OUT
        name = f"part-{inner // PROJECT_FAN_OUT}/module-{inner}/file-{number}.c"
        header, content = member(name, chance.randbytes(chance.randint(0, most_bytes)))
        header.mtime = 1_000_000_000
        yield header, content


SHAPES: dict[str, Callable[[int], Iterator[Member]]] = {
    "wide": wide,
    "one-size": one_size,
    "mixed": mixed,
    "project": lambda count: project(count, 4096),
    "empty-project": lambda count: project(count, 0),
}


def main(shape: str, count: str) -> None:
    for header, content in SHAPES[shape](int(count)):
        padding = bytes(-len(content) % tarfile.BLOCKSIZE)
        sys.stdout.buffer.write(header.tobuf(tarfile.GNU_FORMAT) + content + padding)
    sys.stdout.buffer.write(bytes(2 * tarfile.BLOCKSIZE))


if __name__ == "__main__":
    main(*sys.argv[1:])
