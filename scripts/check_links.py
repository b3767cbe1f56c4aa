#!/usr/bin/python3
"""Checks that every relative link and anchor in the Markdown files resolves, and that every page
of the manual which another file names exists."""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FENCED = re.compile(r"^```.*?^```$", re.M | re.S)
HEADING = re.compile(r"^#+ (.*)", re.M)
LINK = re.compile(r"\]\(([^)#:\s]*)(?:#([^)\s]*))?\)")


def prose_of(page: Path) -> str:
    return FENCED.sub("", page.read_text())


def anchors_of(page: Path) -> set[str]:
    """As GitHub names them: a repeated heading gets a number."""
    titles = (LINK.sub("", title).lower() for title in HEADING.findall(prose_of(page)))
    counts = Counter(re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def git(*arguments: str) -> list[str]:
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).splitlines()


def faults() -> Iterator[str]:
    for name in git("ls-files", "--cached", "--others", "--exclude-standard", "*.md"):
        page = ROOT / name
        for path, anchor in LINK.findall(prose_of(page)) if page.exists() else []:
            target = page.parent / path if path else page
            if not target.exists():
                yield f"{name}: there is no {path}"
            elif anchor and anchor not in anchors_of(target):
                yield f"{name}: {target.name} has no heading for #{anchor}"
    for match in git("grep", "--untracked", "-IoE", r"\bdocs/[a-z0-9/-]+\.md"):
        name, path = match.split(":")
        if not (ROOT / path).exists():
            yield f"{name}: there is no {path}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
