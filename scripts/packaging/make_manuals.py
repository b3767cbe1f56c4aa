"""Writes man pages and shell completion from what the programs print for --help.

Usage: make_manuals.py SHARE-DIR VERSION THIMBLE THIMBLE-VMM
"""

import gzip
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

# "Options:" heads a list, whose entries are indented and have two spaces before their text.
HEADING = re.compile(r"(\w[\w ]*):")
ENTRY = re.compile(r" +(\S.*?)  +(\S.*)")
FLAG = re.compile(r"(?:-\w, )?(--[\w-]+)( \S.*)?")


@dataclass
class Help:
    words: list[str]
    usage: str
    summary: str = ""
    # Under each heading: paragraphs, and entries as (term, text).
    sections: dict[str, list[str | tuple[str, str]]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return "-".join(self.words)

    def entries(self, *headings: str) -> list[tuple[str, str]]:
        items = (item for heading in headings for item in self.sections.get(heading, []))
        return [item for item in items if isinstance(item, tuple)]

    def flags(self, with_value: bool) -> list[str]:
        matches = (FLAG.fullmatch(term) for term, _ in self.entries("Options", "Flags"))
        return [match[1] for match in matches if match and bool(match[2]) == with_value]


def read_help(program: Path, *arguments: str) -> Help:
    text = subprocess.check_output([program, *arguments, "--help"], text=True)
    usage, *paragraphs = text.strip().split("\n\n")
    page = Help([program.name, *arguments], usage.removeprefix("Usage: "))
    for paragraph in paragraphs:
        first, *rest = paragraph.split("\n")
        if heading := HEADING.fullmatch(first):
            entries = (ENTRY.fullmatch(line) or sys.exit(f"odd help: {line}") for line in rest)
            page.sections[heading[1]] = [(entry[1], entry[2]) for entry in entries]
        else:
            page.sections.setdefault("Description", []).append(paragraph)
    page.summary = re.split(r"\.\s", f"{page.sections['Description'][0]} ")[0].replace("\n", " ")
    return page


def roff(text: str) -> str:
    escaped = text.replace("\\", "\\e").replace("-", "\\-").replace("`", "\\(ga")
    return re.sub(r"^(?=[.'])", r"\\&", escaped, flags=re.MULTILINE)


def man_page(page: Help, version: str, related: list[Help]) -> str:
    lines = [
        f'.TH {roff(page.name.upper())} 1 "" "Thimble {version}"',
        f".SH NAME\n{roff(page.name)} \\- {roff(page.summary)}",
        f".SH SYNOPSIS\n{roff(page.usage)}",
    ]
    for heading, items in page.sections.items():
        lines.append(f".SH {heading.upper()}")
        for item in items:
            if isinstance(item, tuple):
                lines.append(f".TP\n\\fB{roff(item[0])}\\fR\n{roff(item[1])}")
            else:
                lines.append(f".PP\n{roff(item)}")
    names = ",\n".join(f"\\fB{roff(other.name)}\\fR(1)" for other in related)
    lines.append(f".SH SEE ALSO\n.ad l\n.nh\n{names}\n.PP\nThe manual, in share/doc/thimble/docs.")
    return "\n".join(lines) + "\n"


def bash_case(page: Help, pattern: str) -> str:
    words = [term.split()[0] for term, _ in page.entries("Commands", "Actions")]
    return (
        f"    {pattern})\n"
        f"        switches='{' '.join(page.flags(with_value=False))}'\n"
        f"        valued='{' '.join(page.flags(with_value=True))}'\n"
        f"        words='{' '.join(words)}'\n"
        f"        {'names=1' if 'NAME' in page.usage else 'names='} ;;\n"
    )


def bash_completion(top: Help, subcommands: list[Help]) -> str:
    """Where this offers nothing, the shell offers files."""
    function = "_" + top.name.replace("-", "_")
    cases = "".join(bash_case(page, page.words[1]) for page in subcommands) + bash_case(top, "*")
    return f"""# Made from `{top.name} --help`.
{function}() {{
    local switches valued words names subcommand='' word=${{COMP_WORDS[COMP_CWORD]}}
    COMPREPLY=()
    [[ " ${{COMP_WORDS[*]:0:COMP_CWORD}} " != *' -- '* ]] || return 0
    ((COMP_CWORD < 2)) || subcommand=${{COMP_WORDS[1]}}
    case $subcommand in
{cases}    esac
    [[ " $valued " != *" ${{COMP_WORDS[COMP_CWORD - 1]}} "* ]] || return 0
    if [[ $word == -* ]]; then
        words="$switches $valued"
    elif [[ -n $names ]]; then
        words=$(thimble ls --quiet 2>/dev/null)
    elif ((COMP_CWORD > 2)); then
        return 0
    fi
    # shellcheck disable=SC2207 # no word has a space
    COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F {function} {top.name}
"""


def write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def main(share: Path, version: str, thimble_path: Path, vmm_path: Path) -> None:
    thimble, vmm = read_help(thimble_path), read_help(vmm_path)
    subcommands = [read_help(thimble_path, name) for name, _ in thimble.entries("Commands")]
    for page in [thimble, vmm, *subcommands]:
        text = man_page(page, version, [*subcommands, vmm] if page is thimble else [thimble])
        write(share / f"man/man1/{page.name}.1.gz", gzip.compress(text.encode(), mtime=0))
    completions = share / "bash-completion/completions"
    write(completions / thimble.name, bash_completion(thimble, subcommands).encode())
    write(completions / vmm.name, bash_completion(vmm, []).encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))
