"""Small checkpoints with random weights, and sounds to feed them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import auricle

from . import numpy_reference

SAMPLE = Path(auricle.__file__).parent / "tools/sample.flac"
DATA = Path(__file__).parents[1] / "data"


@dataclass
class Toy:
    config: dict
    tensors: dict
    path: Path = None
    preprocessor: dict = None

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config))
        if self.preprocessor:
            (folder / "preprocessor_config.json").write_text(json.dumps(self.preprocessor))
        save_file(self.tensors, folder / "model.safetensors")
        self.path = folder
        return folder

    def states(self, samples, length=None, final_norm=None):
        """One window's hidden states, (layers + 1, frames, dim), padding's frames included."""
        length = length or self.config["max_source_positions"] * 320
        mel = numpy_reference.log_mel(samples, length, self.config["num_mel_bins"])
        return numpy_reference.whisper(self.tensors, self.config, mel[None], final_norm)[:, 0]


def random_weights(shapes, seed=0):
    random = np.random.default_rng(seed)
    tensors = {}
    for name, shape in shapes.items():
        values = random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]) if shape[1:] else 16)
        tensors[name] = (values + name.endswith("norm.weight")).astype(np.float32)
    return tensors


def whisper(dim=32, heads=2, layers=2, hidden=64, mels=80, context=100, seed=0):
    shapes = {
        "conv1.weight": (dim, mels, 3),
        "conv2.weight": (dim, dim, 3),
        "layer_norm.weight": (dim,),
    }
    for index in range(layers):
        block = {f"self_attn.{name}_proj": (dim, dim) for name in ("q", "k", "v", "out")}
        block |= {"fc1": (hidden, dim), "fc2": (dim, hidden)}
        block |= {"self_attn_layer_norm": (dim,), "final_layer_norm": (dim,)}
        shapes |= {f"layers.{index}.{name}.weight": shape for name, shape in block.items()}
    shapes |= {n.replace("weight", "bias"): s[:1] for n, s in shapes.items() if "k_proj" not in n}
    shapes["embed_positions.weight"] = (context, dim)
    config = {
        "model_type": "whisper",
        "d_model": dim,
        "encoder_attention_heads": heads,
        "encoder_layers": layers,
        "encoder_ffn_dim": hidden,
        "num_mel_bins": mels,
        "max_source_positions": context,
    }
    tensors = {f"model.encoder.{n}": t for n, t in random_weights(shapes, seed).items()}
    tensors["model.decoder.layer_norm.weight"] = np.ones(dim, np.float32)
    return Toy(config, tensors)


def wav2vec2(
    kind="wav2vec2", large=False, dim=32, heads=4, channels=72, seed=0, usual_convolutions=False
):
    """In the style of the large checkpoints, or of the base ones."""
    kernels, strides, taps = [10, 8, 4, 4], [5, 4, 4, 4], 7 if large else 8
    if usual_convolutions:
        kernels, strides = [10, 3, 3, 3, 3, 2, 2], [5, 2, 2, 2, 2, 2, 2]
    layers = {"feature_projection.layer_norm": (channels,), "encoder.layer_norm": (dim,)}
    layers["feature_projection.projection"] = (dim, channels)
    for index, kernel in enumerate(kernels):
        prefix = f"feature_extractor.conv_layers.{index}"
        layers[f"{prefix}.conv"] = (channels, channels if index else 1, kernel)
        layers |= {f"{prefix}.layer_norm": (channels,)} if large or not index else {}
    block = {f"attention.{name}_proj": (dim, dim) for name in ("q", "k", "v", "out")}
    block |= {"feed_forward.intermediate_dense": (40, dim), "feed_forward.output_dense": (dim, 40)}
    block |= {"layer_norm": (dim,), "final_layer_norm": (dim,)}
    block |= {"attention.gru_rel_pos_linear": (8, dim // heads)} if kind == "wavlm" else {}
    layers |= {
        f"encoder.layers.{i}.{name}": shape for i in range(2) for name, shape in block.items()
    }

    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{n}.bias": s[:1] for n, s in layers.items() if large or not n.endswith("conv")}
    position = {"weight_g": (1, 1, taps), "weight_v": (dim, dim // 2, taps), "bias": (dim,)}
    shapes |= {f"encoder.pos_conv_embed.conv.{name}": shape for name, shape in position.items()}
    shapes["masked_spec_embed"] = (dim,)
    if kind == "wavlm":
        shapes |= {
            f"encoder.layers.{i}.attention.gru_rel_pos_const": (1, heads, 1, 1) for i in (0, 1)
        }
        shapes["encoder.layers.0.attention.rel_attn_embed.weight"] = (16, heads)
    config = {
        "model_type": kind,
        "hidden_size": dim,
        "num_hidden_layers": 2,
        "intermediate_size": 40,
    }
    config |= {
        "conv_dim": [channels] * len(kernels),
        "conv_kernel": kernels,
        "conv_stride": strides,
    }
    config |= {"num_attention_heads": heads, "conv_bias": large, "do_stable_layer_norm": large}
    config |= {"num_conv_pos_embeddings": taps, "num_conv_pos_embedding_groups": 2}
    config |= {"feat_extract_norm": "layer" if large else "group"}
    config |= {"num_buckets": 16, "max_bucket_distance": 23}
    return Toy(config, random_weights(shapes, seed), preprocessor={"do_normalize": large})


def sound(seconds, rate=16000, seed=0):
    """A warbling tone in noise: no two frames are alike."""
    time = np.arange(round(seconds * rate)) / rate
    tone = np.sin(2 * np.pi * (300 + 17 * seed) * time + 40 * np.sin(3 * time))
    return (0.3 * tone + 0.05 * np.random.default_rng(seed).standard_normal(len(time))).astype("f4")
