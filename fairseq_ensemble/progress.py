"""Progress bars, on a terminal's standard error only."""

from collections.abc import Iterable
from typing import TypeVar

from rich import progress
from rich.console import Console
from rich.markup import escape

Item = TypeVar("Item")


def track(items: Iterable[Item], title: str) -> Iterable[Item]:
    console = Console(stderr=True)
    return (
        progress.track(items, escape(title), console=console, transient=True)
        if title and console.is_terminal
        else items
    )
