"""Small checkpoints with random weights, and sounds to feed them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import auricle

from . import numpy_reference

SAMPLE = Path(auricle.__file__).parent / "tools/sample.flac"
DATA = Path(__file__).parent / "data"


@dataclass
class Toy:
    config: dict
    tensors: dict
    path: Path = None

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config))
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


def sound(seconds, rate=16000, seed=0):
    """A warbling tone in noise: no two frames are alike."""
    time = np.arange(round(seconds * rate)) / rate
    tone = np.sin(2 * np.pi * (300 + 17 * seed) * time + 40 * np.sin(3 * time))
    return (0.3 * tone + 0.05 * np.random.default_rng(seed).standard_normal(len(time))).astype("f4")
