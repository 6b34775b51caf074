"""Reads a pickle as plain data. Nothing in it is imported or called.

Even with `find_class` restricted, Python's unpickler sets attributes, hashes whatever it is given
and sizes tables by the file's word. This one knows only the opcodes that `torch.save` writes.
"""

from __future__ import annotations

import pickletools
from collections.abc import Collection
from typing import Any, NamedTuple

_MAX_OPCODES = 5_000_000
_LITERALS = {
    *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"),
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_ORDERED_DICT = "collections.OrderedDict"


class Refused(ValueError):
    """The pickle is whole, but asks for something outside the allow-list."""


class Name(NamedTuple):
    name: str


class Call(NamedTuple):
    function: str
    arguments: Any


class Persistent(NamedTuple):
    identity: Any


def read_pickle(stream: Any, allowed: Collection[str]) -> Any:
    """The next pickle in a stream. Raises ValueError if it is damaged or names anything else."""
    machine = _Machine({*allowed, _ORDERED_DICT})
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
            if count > _MAX_OPCODES:
                raise ValueError(f"its pickle has more than {_MAX_OPCODES:,} steps")
            machine.step(opcode.name, argument)
        return machine.stack.pop()
    except (IndexError, KeyError, OverflowError, Warning):
        raise ValueError("its pickle is malformed") from None


class _Machine:
    def __init__(self, allowed: Collection[str]) -> None:
        self.allowed = allowed
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _ if opcode in _LITERALS:
                stack.append(argument)
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case "EMPTY_DICT" | "EMPTY_LIST":
                stack.append({} if opcode == "EMPTY_DICT" else [])
            case "MARK":
                self.marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self.take(None if opcode == "TUPLE" else int(opcode[-1]))))
            case "APPEND" | "APPENDS":
                items = self.take(1 if opcode == "APPEND" else None)
                _expect(stack[-1], list).extend(items)
            case "SETITEM" | "SETITEMS":
                items = self.take(2 if opcode == "SETITEM" else None)
                for key, value in zip(items[::2], items[1::2], strict=True):
                    _expect(stack[-1], dict)[str(_expect(key, str, int))] = value
            case "GLOBAL" | "STACK_GLOBAL":
                parts = argument.split(" ") if argument else self.take(2)
                if (name := ".".join(_expect(part, str) for part in parts)) not in self.allowed:
                    raise Refused(f"its pickle would run {name[:100]}")
                stack.append(Name(name))
            case "REDUCE":
                function, arguments = self.take(2)
                call = Call(_expect(function, Name).name, _expect(arguments, tuple))
                stack.append({} if call.function == _ORDERED_DICT else call)
            case "BUILD":
                # The attributes of a state dict: module versions, which are of no use here.
                _expect(stack[-2], dict)
                stack.pop()
            case "BINPERSID":
                stack.append(Persistent(stack.pop()))
            case _:
                raise Refused(f"its pickle uses the opcode {opcode}")

    def take(self, count: int | None) -> list[Any]:
        """The top `count` items, or all those since the last mark."""
        first = self.marks.pop() if count is None else len(self.stack) - count
        if not 0 <= first <= len(self.stack):
            raise IndexError
        items, self.stack[first:] = self.stack[first:], []
        return items


def _expect(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise ValueError(f"its pickle has a {type(value).__name__} out of place")
    return value
