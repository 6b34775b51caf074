"""Modules declare their parameters once, by attribute."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from .node import Node
from .tensor import Tensor, checked_shape


class Parameter(Tensor):
    """A weight's shape. Its name is its attribute path; its values come with `compile`.

    `quantizable` marks the matrix of a product, which a model file may store in fewer bits.
    """

    __slots__ = ("quantizable",)

    def __init__(self, *shape: int | Sequence[int], quantizable: bool = False) -> None:
        sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
        super().__init__(Node("parameter", checked_shape("Parameter", sizes)))  # type: ignore[arg-type]
        self.quantizable = quantizable


class Module:
    """A plain class whose `__call__` maps tensors to tensors."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define __call__")

    def parameters(self) -> dict[str, Parameter]:
        """Every parameter held by attribute, directly or in modules, lists and dicts, by path.

        One that is held in several places has the first of its paths.
        """
        return dict(_walk("", self, set()))


def _walk(path: str, value: object, seen: set[int]) -> Iterator[tuple[str, Parameter]]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Parameter):
        yield path, value
    elif isinstance(value, Module | dict | list | tuple):
        members = vars(value) if isinstance(value, Module) else value
        for name, member in members.items() if isinstance(members, dict) else enumerate(members):
            yield from _walk(f"{path}.{name}" if path else str(name), member, seen)
