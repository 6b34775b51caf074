"""Merges a PEFT LoRA adapter into its base model's tensors."""

from __future__ import annotations

import math
import re
import warnings
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...aliases import Floats
from ...errors import AuricleWarning, ModelError
from ..formats.checkpoint import Checkpoint
from ..formats.stored import StoredTensor
from ..name_maps.base import NameMap
from .finding import read_checkpoint
from .folders import Folder

# Settings that are honoured below, or that say only how the adapter was trained. Any other that is
# switched on is a variant with its own arithmetic.
_UNDERSTOOD = """
    alpha_pattern auto_mapping base_model_name_or_path bias ensure_weight_tying eva_config
    exclude_modules inference_mode init_lora_weights layers_pattern layers_to_transform lora_alpha
    lora_bias lora_dropout megatron_core modules_to_save peft_type peft_version qalora_group_size r
    rank_pattern revision runtime_config target_modules task_type trainable_token_indices use_rslora
""".split()
# The other initialisations, PiSSA's for one, also change the base's weights.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_ENCODERS, _DECODERS = {"encoder", "audio_tower"}, {"decoder", "language_model"}
_OF_THE_BODY = _ENCODERS | _DECODERS | {"feature_projection", "conv_layers", "proj_out", "adapter"}
_PART = re.compile(r"(.*?)(?:\.base_layer)?\.((?:lora_\w+\.)?(?:weight|bias)|lora_\w+)")


def read_adapter(folder: Folder, config: dict[str, Any]) -> Checkpoint:
    described = Checkpoint(folder.name, "lora", {}, [], config)
    described.require({"peft_type": None, **config}, "peft_type", "LORA")
    described.require(config, "init_lora_weights", *_PLAIN_STARTS)
    for key in sorted(config.keys() - set(_UNDERSTOOD)):
        described.require(config, key, False, None, {}, [])
    if not (path := folder.find("adapter_model.safetensors") or folder.find("adapter_model.bin")):
        raise described.error("has adapter_config.json but no adapter_model.safetensors or .bin")
    return replace(read_checkpoint(path), config=config)


def _modules(adapter: Checkpoint) -> dict[str, dict[str, StoredTensor]]:
    modules: dict[str, dict[str, StoredTensor]] = defaultdict(dict)
    for name, tensor in adapter.tensors.items():
        match = _PART.fullmatch(
            name := re.sub(r"^base_model\.model\.(model\.(?=multi_modal))?", "", name)
        )
        module, part = match.groups() if match else (name, "")
        modules[module][part] = tensor
    return modules


def merge_head(
    adapter: Checkpoint, base: Mapping[str, StoredTensor | None]
) -> tuple[Mapping[str, StoredTensor | None], bool]:
    """What lies beside the encoder with the adapter applied, and whether it replaces a layer."""
    merged = {name: tensor for name, tensor in base.items() if tensor}
    brought: dict[str, StoredTensor] = {}
    for module, parts in _modules(adapter).items():
        if _OF_THE_BODY & {*module.split(".")}:
            continue
        whole = {part: parts.pop(part) for part in ("", "weight", "bias") if part in parts}
        brought |= {f"{module}.{part}".rstrip("."): tensor for part, tensor in whole.items()}
        if parts and f"{module}.weight" not in merged:
            # Factors for a layer that the base lacks leave no head to be had.
            return {f"{module} (LoRA factors)": None}, True
        if parts:
            _add_low_rank(adapter, module, parts, merged, f"{module}.weight", f"{module}.bias")
    is_another_head = bool(brought.keys() - base.keys())
    is_replaced = any(name.endswith("weight") for name in brought)
    return brought if is_another_head else {**base, **merged, **brought}, is_replaced


def merge(
    adapter: Checkpoint, names: NameMap, base: Mapping[str, StoredTensor]
) -> dict[str, StoredTensor]:
    merged = dict(base)
    for module, parts in _modules(adapter).items():
        steps = {*module.split(".")}
        if _DECODERS & steps or not (weight := _target(module, names, base)):
            if _ENCODERS & steps:
                raise adapter.error(f"adapts {module}, which the base model does not have")
            continue
        bias = weight.removesuffix("weight") + "bias"
        # Modules that were trained whole, and trained biases, replace the base's.
        for ours, part in ((weight, "weight"), (bias, "bias")):
            if part in parts:
                merged[ours] = parts.pop(part)
        if parts:
            _add_low_rank(adapter, module, parts, merged, weight, bias)
    if all(merged[name] is base.get(name) for name in merged):
        message = f"{adapter.where}: adapts nothing in the encoder; the features are the base's"
        warnings.warn(message, AuricleWarning, stacklevel=2)
    return merged


def _target(module: str, names: NameMap, base: Mapping[str, StoredTensor]) -> str | None:
    """Our name for a module's weight, whichever model class the adapter was trained in."""
    steps = module.split(".")
    endings = [".".join([*steps[n:], "weight"]) for n in range(len(steps))[:8]]
    candidates = (part.rename(ending) for ending in endings for part in names.parts)
    return next((name for name in candidates if name in base), None)


def _add_low_rank(
    adapter: Checkpoint,
    module: str,
    parts: dict[str, StoredTensor],
    merged: dict[str, StoredTensor],
    weight: str,
    bias: str,
) -> None:
    if parts.keys() - {"lora_B.bias"} != {"lora_A.weight", "lora_B.weight"}:
        raise adapter.error(f"has {', '.join(sorted(parts))} for {module}, which is not plain LoRA")
    original, down, up = merged[weight], parts["lora_A.weight"], parts["lora_B.weight"]
    rank, outputs = (down.shape or (0,))[0], original.shape[0]
    fits = down.shape[1:] == original.shape[1:] and up.shape in (
        (outputs, rank),
        (outputs, rank, 1),
    )
    if not fits or not rank or len(original.shape) < 2:
        raise adapter.error(
            f"{module} has factors of shapes {up.shape} and {down.shape}, which do not make "
            f"{original.shape}; is this the right base model?"
        )
    scale = _alpha(adapter, module) / (
        math.sqrt(rank) if adapter.config.get("use_rslora") else rank
    )

    def update() -> Any:
        return up.read().reshape(outputs, rank).astype(np.float64) @ down.read().reshape(rank, -1)

    merged[weight] = _plus(original, scale, StoredTensor(original.shape, update))
    if extra := parts.get("lora_B.bias"):
        if bias not in merged or extra.shape != merged[bias].shape:
            raise adapter.error(f"gives {module} a bias, which that layer cannot take")
        merged[bias] = _plus(merged[bias], scale, extra)


def _plus(original: StoredTensor, scale: float, update: StoredTensor) -> StoredTensor:
    def read() -> Floats:
        # Values that are not finite are refused when they are written.
        with np.errstate(all="ignore"):
            total = original.read() + scale * update.read().reshape(original.shape)
            return np.asarray(total, np.float32)

    return StoredTensor(original.shape, read)


def _alpha(adapter: Checkpoint, module: str) -> float:
    alpha, patterns = adapter.config.get("lora_alpha", 8), adapter.config.get("alpha_pattern") or {}
    if not isinstance(patterns, dict):
        raise adapter.error("has an alpha_pattern that is no mapping")
    for pattern, value in patterns.items():
        # PEFT takes these as regular expressions, and a stranger's could run for ever.
        if not re.fullmatch(r"\^?([\w.]|\\\.)+", pattern):
            raise ModelError(f"{adapter.where}: alpha_pattern {pattern!r:.80} is not a plain name")
        if re.fullmatch(rf"(.*\.)?({pattern})", module):
            alpha = value
            break
    if type(alpha) not in (int, float) or not abs(alpha) < 1e30:
        raise adapter.error(f"has lora_alpha = {alpha!r:.40}, which is no usable number")
    return float(alpha)
