"""Printing and progress bars. Users' text is never read as markup or as control codes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def printable(text: str) -> str:
    """On one line, in what the terminal can show."""
    line = "".join(character if character.isprintable() else " " for character in text)
    encoding = sys.stdout.encoding or "utf-8"
    return line.encode(encoding, "replace").decode(encoding)


class Terminal:
    """A job's `Monitor`."""

    def say(self, line: str) -> None:
        print(printable(line), flush=True)

    @contextmanager
    def stage(self, title: str) -> Iterator[Callable[[float], None]]:
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task(title, total=1)
            yield lambda share: bar.update(task, completed=share)
