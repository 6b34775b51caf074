"""The flags that several commands share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from ..aliases import PRECISIONS
from ..encoding.option_texts import Text
from ..encoding.options import OPTIONS, Option
from .printing import printable

_Command = TypeVar("_Command", bound=Callable[..., Any])

LOAD_FLAGS = ("model", "device", "precision", "threads", "revision", "adapter")


def flags(*decorators: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


@contextmanager
def usage_errors() -> Iterator[None]:
    """The library's word for a bad argument becomes the command's."""
    try:
        yield
    except ValueError as error:
        raise click.UsageError(printable(error)) from None


class _Parsed(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    def __init__(self, text: Text) -> None:
        self.name, self._description, self._parse = text

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError:
            self.fail(f"expected {self._description}, got {value!r}", param, ctx)


def _flag_for(name: str, option: Option) -> Callable[[Any], Any]:
    word = name.replace("_", "-")
    if not option.text:
        return click.option(f"--{word}/--no-{word}", default=option.default, help=option.help)
    value: dict[str, Any] = {"type": _Parsed(option.text), "metavar": option.text.metavar}
    return click.option(f"--{word}", default=option.default, help=option.help, **value)


revision_flag = click.option("--revision", help="A branch, tag or commit of a hub model.")
adapter_flag = click.option(
    "--adapter", metavar="LANGUAGE", help="An MMS language adapter, such as fra, with its head."
)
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
    adapter_flag,
    click.option("--device", default="auto", show_default=True, help="See `auricle devices`."),
    click.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        default="fast",
        show_default=True,
        help="exact is float32 arithmetic; fast may use 16 bits, and draft 8.",
    ),
    threads_flag,
)

encode_flags = flags(*(_flag_for(name, option) for name, option in OPTIONS.items() if option.help))
