"""Prints docs/options.md."""

from . import CompareOptions, FitOptions, Option, Options, SubtitleOptions, TranscribeOptions
from .ensemble import GENERATE

_HEAD = """# Options

`make docs` makes this page from the declarations in `fairseq_ensemble/options/`.

In Python and in [ensemble files](ensemble-files.md), an option has its flag's name with underscores, unless another is
shown. A flag that is given always wins over a file. An option that would have no effect is refused. "All" commands are
those that load members, with `fairseq-generate` and `fairseq-interactive`.
"""


def render_page() -> str:
    """The manual's tables, one for each group."""
    groups: dict[str, dict[str, Option]] = {}
    for options in (Options, TranscribeOptions, SubtitleOptions, FitOptions, CompareOptions):
        for name, declared in options.declared().items():
            groups.setdefault(declared.group, {})[name] = declared
    parts = [_HEAD]
    for group, declarations in groups.items():
        rows = "".join(map(_row, declarations.values()))
        parts.append(
            f"## {group.capitalize()}\n\n| Option | Meaning | Commands | In files |\n|---|---|---|---|\n{rows}"
        )
    return "\n".join(parts)


def _row(declared: Option) -> str:
    flag = f"`{' '.join(filter(None, [declared.flag, declared.kind.metavar]))}`"
    if declared.flag.lstrip("-").replace("-", "_") != declared.name:
        flag += f", or `{declared.name}{'=False' if declared.default is True else ''}`"
    everywhere = {*Options.declared()["beam"].commands}
    missing, extra = sorted(everywhere - {*declared.commands}), sorted({*declared.commands} - everywhere)
    commands = ", ".join(sorted(declared.commands, key=lambda name: (name == GENERATE, name))) or "only Python"
    if len(missing) <= 4:
        commands = "; ".join(["all" + (f" but {', '.join(missing)}" if missing else ""), *extra])
    meaning = declared.describe().replace("<unk>", "`<unk>`")
    name = flag if declared.commands else f"`{declared.name}`"
    return f"| {name} | {meaning} | {commands} | {'yes' * declared.stored} |\n"


if __name__ == "__main__":
    print(render_page(), end="")
