"""What a model should read beside a command's own output."""

from thimble.results import Status


def notes_of(status: Status) -> str:
    """The lines that the `thimble` command would add to stderr."""
    return "".join(f"thimble: {note}\n" for note in [status.message, *status.refusals] if note)


def text_of(output: bytes | None) -> str:
    return (output or b"").decode(errors="replace")
