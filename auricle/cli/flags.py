"""The flags that several commands share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from .printing import printable

_Command = TypeVar("_Command", bound=Callable[..., Any])

LOAD_FLAGS = ("model", "device", "precision", "threads", "revision")


def flags(*options: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


@contextmanager
def usage_errors() -> Iterator[None]:
    """The library's word for a bad argument becomes the command's."""
    try:
        yield
    except ValueError as error:
        raise click.UsageError(printable(error)) from None


def _layers(context: click.Context, flag: click.Parameter, text: str) -> Any:
    if text == "all":
        return text
    try:
        indices = [int(part) for part in text.removesuffix(",").split(",")]
    except ValueError:
        raise click.BadParameter("expected integers such as 3 or 0,3,-1, or all") from None
    return indices if "," in text else indices[0]


def _pool(context: click.Context, flag: click.Parameter, text: str | None) -> Any:
    return int(text) if text and text.isdecimal() else text


def _padding(context: click.Context, flag: click.Parameter, text: str | None) -> Any:
    try:
        return text if text is None or text == "none" else float(text)
    except ValueError:
        raise click.BadParameter("expected a number of seconds, or none") from None


def _seconds(name: str, help: str) -> Callable[[Any], Any]:
    return click.option(name, type=float, metavar="SECONDS", help=help)


revision_flag = click.option("--revision", help="A branch, tag or commit of a hub model.")
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
threads_flag = click.option(
    "--threads", type=int, help="CPU threads.  [default: the cores this process may use]"
)

load_flags = flags(
    click.option(
        "-m",
        "--model",
        default="openai/whisper-base",
        show_default=True,
        help="A hub id, a checkpoint folder or file, or a GGUF file.",
    ),
    revision_flag,
    click.option("--device", default="auto", show_default=True, help="See `auricle devices`."),
    click.option(
        "--precision",
        type=click.Choice(["fast", "exact"]),
        default="fast",
        show_default=True,
        help="exact is float32 arithmetic; fast may use 16 bits.",
    ),
    threads_flag,
)

encode_flags = flags(
    click.option(
        "--layers",
        default="-1",
        show_default=True,
        callback=_layers,
        help="Hidden states: 0 is the first block's input, k is block k's output. "
        "A list (0,3,-1) or `all` adds a leading axis.",
    ),
    click.option(
        "--final-norm/--no-final-norm",
        default=None,
        help="Apply the final norm to every layer, or to none.  [default: to the last only]",
    ),
    click.option(
        "--pool",
        callback=_pool,
        metavar="mean|max|last|stats|N",
        help="Remove the frame axis, or average each N frames.",
    ),
    click.option(
        "--padding",
        callback=_padding,
        metavar="SECONDS|none",
        help="Pad by this much, not to the model's context. Much faster on short clips, "
        "but the features differ.",
    ),
    click.option(
        "--trim/--no-trim", default=True, help="Drop the padding's frames.  [default: trim]"
    ),
    _seconds("--window", "Cut long audio into windows this long.  [default: the model's context]"),
    _seconds("--overlap", "Left context that each later window re-reads.  [default: 0]"),
    _seconds("--start", "Where the segment to embed starts."),
    _seconds("--end", "Where it ends."),
    click.option("--channel", type=int, help="One channel, from 0.  [default: the mean of all]"),
)
