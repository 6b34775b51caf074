"""Where f16 operands are close enough, on a device whose products take no wider ones."""

from __future__ import annotations

from ...aliases import Precision
from .node import Node

# A split value is high + low / LOW_SCALE, both f16. The scale brings the low part back up among
# f16's normal numbers.
LOW_SCALE = 2048


def needs_split_operands(node: Node, precision: Precision) -> bool:
    """Whether each operand of the node's products must be a high and a low part, for 22 bits.

    Even `fast` needs that in convolutions, which are filters: a loud tone's rounding drowns the
    bands that they keep. And attention's scores are exponents, which in wav2vec2 reach thousands.
    """
    if node.op == "attention" and not node.attrs.get("has_mild_scores"):
        return True
    return precision == "exact" or node.op == "conv1d"
