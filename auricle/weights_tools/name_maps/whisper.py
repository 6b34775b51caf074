"""Whisper, under the names of transformers and of OpenAI (which whisper.cpp keeps)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from ...audio import SAMPLE_RATE
from ...audio.features.log_mel import FFT_BINS, FFT_SIZE, HOP, mel_filters
from ...models import SpeechModel
from ..formats.checkpoint import Checkpoint
from ..formats.stored import StoredTensor
from .base import NameMap, Part

# transformers leaves a key out of a config when it has its default.
_CONFIG_KEYS = {
    "dim": ("d_model", 384),
    "layers": ("encoder_layers", 4),
    "heads": ("encoder_attention_heads", 6),
    "hidden_dim": ("encoder_ffn_dim", 1536),
    "mels": ("num_mel_bins", 80),
    "context": ("max_source_positions", 1500),
}
# Switches of models that call themselves Whisper and have no tensor to give them away.
_FOREIGN_SWITCHES = (
    "pooling_kernel_size",
    "avg_pool_step",
    "quantize_vocab_size",
    "encoder_causal_attention",
    "encoder_causal_convolution",
)
_ENCODER_RULES = {
    r"^(embed_positions\.weight|positional_embedding)$": "positions",
    r"^(layer_norm|ln_post)\.": "final_norm.",
    r"^layers\.": "blocks.",
    r"\.(self_attn_layer_norm|attn_ln)\.": ".attention_norm.",
    r"\.(self_attn\.q_proj|attn\.query)\.": ".attention.query.",
    r"\.(self_attn\.k_proj|attn\.key)\.": ".attention.key.",
    r"\.(self_attn\.v_proj|attn\.value)\.": ".attention.value.",
    r"\.(self_attn\.out_proj|attn\.out)\.": ".attention.output.",
    r"\.(final_layer_norm|mlp_ln)\.": ".mlp_norm.",
    r"\.(fc1|mlp\.0)\.": ".mlp.up.",
    r"\.(fc2|mlp\.2)\.": ".mlp.down.",
}


class WhisperNames(NameMap):
    parts = (Part("conv1.weight", _ENCODER_RULES),)
    revision = 2
    config_keys: ClassVar[Mapping[str, tuple[str, Any]]] = _CONFIG_KEYS

    def config(self, checkpoint: Checkpoint) -> dict[str, Any]:
        theirs = checkpoint.config
        checkpoint.require(theirs, "activation_function", "gelu", "gelu_python")
        for switch in _FOREIGN_SWITCHES:
            checkpoint.require(theirs, switch, None, False)
        for key, value in (
            ("sampling_rate", SAMPLE_RATE),
            ("n_fft", FFT_SIZE),
            ("hop_length", HOP),
        ):
            checkpoint.require(checkpoint.preprocessor, key, value)
        values = self.config_values(checkpoint, self.config_keys)
        for key, value in (("dither", 0), ("padding_value", 0), ("feature_size", values["mels"])):
            checkpoint.require(checkpoint.preprocessor, key, value)
        return values

    def tensors(self, checkpoint: Checkpoint, model: SpeechModel) -> dict[str, StoredTensor]:
        mels = model.parameters()["mel_filters"].shape[0]
        filters = StoredTensor((mels, FFT_BINS), lambda: mel_filters(mels))
        return {**super().tensors(checkpoint, model), "mel_filters": filters}
