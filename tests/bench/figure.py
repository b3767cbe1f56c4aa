"""Prints one number of a result of `thimble bench`; see figure() in lib.sh."""

import functools
import json
import operator
import sys
from pathlib import Path


def main(file: str, monitor: str, path: str, *conditions: str) -> None:
    wanted = [condition.split("=") for condition in conditions]
    figures = [
        functools.reduce(operator.getitem, path.split("."), case)
        for case in json.loads(Path(file).read_text())["cases"]
        if case["monitor"]["name"] == monitor and all(str(case[k]) == v for k, v in wanted)
    ]
    if figures:
        print(round(min(figures), 2))


if __name__ == "__main__":
    main(*sys.argv[1:])
