"""Progress bars, on a terminal's standard error only."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich import progress
from rich.console import Console
from rich.markup import escape

Item = TypeVar("Item")


def track(items: Iterable[Item], title: str) -> Iterable[Item]:
    """Iterates over `items` under a progress bar. With no title, or no terminal, there is no bar."""
    console = Console(stderr=True)
    if not title or not console.is_terminal:
        return items
    return progress.track(items, escape(title), console=console, transient=True)


@contextmanager
def audio_progress(files: int) -> Iterator[Callable[[object, float], None]]:
    """Shows progress through recordings. Yields a function that takes a file, and how many seconds of it are done."""
    console, seen = Console(stderr=True), set()
    description = progress.TextColumn("{task.description}", markup=False)
    columns = progress.SpinnerColumn(), description, progress.TimeElapsedColumn()
    is_piped = not sys.stdout.isatty()
    with progress.Progress(
        *columns, console=console, transient=True, redirect_stdout=not is_piped, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Listening", total=None)

        def show(file: object, seconds: float) -> None:
            seen.add(file)
            name, done = getattr(file, "name", file), timedelta(seconds=int(seconds))  # standard input has a name
            bar.update(task, description=f"{name} ({len(seen)} of {files}): {done} of audio, in")

        yield show
