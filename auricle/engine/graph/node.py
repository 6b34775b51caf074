"""The lazy graph behind every Tensor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from .packing import Batch, Packing

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One op and its named inputs. Shapes are row-major."""

    op: str
    shape: Shape
    inputs: Mapping[str, Node] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    packing: Packing | None = None

    @property
    def is_weight(self) -> bool:
        """Whether the value is known at load, and so can be stored in whatever form suits."""
        return self.op in ("parameter", "derived")

    @property
    def weight_key(self) -> Hashable:
        """Equal for weights of equal value, whichever plan asks."""
        if self.op == "parameter":
            return self
        sources = tuple(source.weight_key for source in self.inputs.values())
        return self.attrs["function"], self.attrs["arguments"], sources

    def extended(self, inputs: Mapping[str, Node] | None = None, **attrs: Any) -> Node:
        return replace(
            self, inputs={**self.inputs, **(inputs or {})}, attrs={**self.attrs, **attrs}
        )


def derived(
    function: Callable[..., NDArray[Any]],
    shape: Shape,
    sources: Sequence[Node],
    *arguments: Hashable,
) -> Node:
    """A weight computed once, at load, as `function(*sources, *arguments)`."""
    inputs = {str(index): source for index, source in enumerate(sources)}
    return Node("derived", shape, inputs, {"function": function, "arguments": arguments})


def feed(fill: Callable[[Batch], NDArray[Any]], shape: Shape, dtype: str = "f32") -> Node:
    """A value that Python works out from the clips' lengths before a run."""
    return Node("feed", shape, attrs={"fill": fill, "dtype": dtype})


def in_order(outputs: Sequence[Node]) -> list[Node]:
    """Every node that the outputs need, each after its inputs. Weights count as leaves."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(node, False) for node in reversed(outputs)]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if not node.is_weight:
                stack.extend((source, False) for source in reversed(list(node.inputs.values())))
    return order


def use_counts(outputs: Sequence[Node]) -> Counter[Node]:
    uses = Counter(outputs)
    for node in in_order(outputs):
        uses.update(node.inputs.values())
    return uses


def rewrite(outputs: Sequence[Node], rule: Callable[[Node, Node], Node]) -> list[Node]:
    """Rebuilds a graph bottom up. `rule` gets each node, and a copy with rebuilt inputs."""
    rebuilt: dict[Node, Node] = {}
    for node in in_order(outputs):
        if node.is_weight or not node.inputs:
            rebuilt[node] = node
        else:
            inputs = {name: rebuilt[source] for name, source in node.inputs.items()}
            rebuilt[node] = rule(node, replace(node, inputs=inputs))
    return [rebuilt[node] for node in outputs]
