"""Has fairseq 0.12.2 write two small checkpoints into tests/data/fairseq, with their features.

It does not install on Python 3.11, so the tests read these. Run this where it can be imported.
"""

import dataclasses
from argparse import Namespace
from pathlib import Path

import numpy as np
import soundfile
import torch
from fairseq.data import Dictionary
from fairseq.models.hubert.hubert import HubertConfig, HubertModel
from fairseq.models.wav2vec.wav2vec2 import Wav2Vec2Config, Wav2Vec2Model
from fairseq.tasks.hubert_pretraining import HubertPretrainingConfig
from omegaconf import OmegaConf

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "tests/data/fairseq"
SIZES = {
    "encoder_layers": 2,
    "encoder_embed_dim": 16,
    "encoder_ffn_embed_dim": 12,
    "encoder_attention_heads": 2,
    "conv_feature_layers": "[(8,10,5)] + [(8,3,2)] * 4 + [(8,2,2)] * 2",
    "conv_pos": 8,
    "conv_pos_groups": 2,
    "final_dim": 6,
}
LARGE_STYLE = {"layer_norm_first": True, "extractor_mode": "layer_norm", "conv_bias": True}


def perturbed(model):
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


torch.set_grad_enabled(False)
torch.manual_seed(0)
FOLDER.mkdir(exist_ok=True)
# Quiet, so that the epsilon of normalising counts.
samples = soundfile.read(ROOT / "auricle/tools/sample.flac", 8000, dtype="float32")[0] / 20
samples = torch.from_numpy(samples)[None]

config, dictionaries = HubertConfig(label_rate=50, **SIZES), [Dictionary()]
hubert = perturbed(HubertModel(config, HubertPretrainingConfig(), dictionaries))
settings = {"model": dataclasses.asdict(config) | {"_name": "hubert"}, "task": {"normalize": False}}
beside = {"cfg": OmegaConf.create(settings), "task_state": {"dictionaries": dictionaries}}
torch.save({"args": None, "model": hubert.state_dict(), **beside}, FOLDER / "hubert.pt")

config = Wav2Vec2Config(quantize_targets=True, latent_vars=2, **SIZES, **LARGE_STYLE)
wav2vec2 = perturbed(Wav2Vec2Model(config))
arguments = Namespace(arch="wav2vec2", normalize=True, **vars(config))
torch.save({"args": arguments, "model": wav2vec2.state_dict()}, FOLDER / "wav2vec2.pt")

normalised = torch.nn.functional.layer_norm(samples, samples.shape)
np.savez(
    FOLDER / "features.npz",
    hubert=hubert.final_proj(hubert.extract_features(samples, output_layer=1)[0])[0],
    wav2vec2=wav2vec2.extract_features(normalised, None)["x"][0],
)
