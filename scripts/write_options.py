"""Writes docs/options.md from the two commands' parsers."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from bids_wmclass.cli import app_options, tools
from bids_wmclass.cli.parsing import describe_option

PAGE = Path(__file__).parents[1] / "docs" / "options.md"


def _spelling(action: argparse.Action) -> str:
    value = action.metavar or (f"{{{','.join(map(str, action.choices))}}}" if action.choices else action.dest.upper())
    if not action.option_strings:
        return f"`{value}`"
    value = "" if action.nargs == 0 else f" {value}{'...' * (action.nargs == '+')}"
    return ", ".join([f"`{action.option_strings[0]}{value}`", *(f"`{name}`" for name in action.option_strings[1:])])


def _section(parser: argparse.ArgumentParser, seen: set[str]) -> Iterator[str]:
    yield f"## `{parser.prog}`\n\n{parser.description}\n"
    shared = []
    for group in parser._action_groups:
        actions = [action for action in group._group_actions if action.dest != "help"]
        rows = [f"{_spelling(action)}: {describe_option(action)}" for action in actions]
        shared += [
            f"`{a.option_strings[0]}`" for a, row in zip(actions, rows, strict=True) if row in seen and a.option_strings
        ]
        new = [row for action, row in zip(actions, rows, strict=True) if row not in seen or not action.option_strings]
        seen.update(rows)
        if new:
            yield f"**{group.title.capitalize()}**\n\n" + "".join(f"- {row}\n" for row in new)
    if shared:
        yield f"As above: {', '.join(shared)}.\n"


def render() -> str:
    (commands,) = tools.build_parser()._subparsers._group_actions
    seen: set[str] = set()
    parts = ["# Options\n\n`make docs` writes this page from the commands themselves.\n"]
    for parser in (app_options.build_parser(), *commands.choices.values()):
        parts += _section(parser, seen)
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
