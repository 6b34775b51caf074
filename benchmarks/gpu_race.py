"""The large-v3 shape against PyTorch f16 SDPA, interleaved, from host memory to host memory."""

import argparse
from dataclasses import replace

import numpy as np
import torch
import transformers
from savings import interleaved
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from auricle.engine.backend import Settings
from auricle.engine.packing import Clip
from auricle.options import Options
from auricle.pipeline import Pipeline
from auricle.tools.workloads import LARGE_CONFIG, random_whisper

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rehearse", action="store_true", help="on the CPU, with a small shape")
rehearsing = parser.parse_args().rehearse
device, dtype = ("cpu", torch.float32) if rehearsing else ("cuda", torch.float16)
shape = (
    replace(LARGE_CONFIG, dim=64, heads=1, hidden_dim=64, layers=1) if rehearsing else LARGE_CONFIG
)

ours = Pipeline(random_whisper(shape), Settings(device))
selection = Options.checked(ours.model, {}).selection
config = transformers.WhisperConfig(
    d_model=shape.dim,
    encoder_layers=shape.layers,
    encoder_attention_heads=shape.heads,
    encoder_ffn_dim=shape.hidden_dim,
    num_mel_bins=shape.mels,
    attn_implementation="sdpa",
)
with torch.device(device):
    theirs = WhisperEncoder(config).to(dtype).eval()
torch.set_grad_enabled(False)

for batch in (1, 16):
    mel = np.random.default_rng(0).uniform(-1, 1, (batch, shape.mels, 3000)).astype(np.float32)
    clips = [Clip(item.T, range(1500)) for item in mel]
    cases = {
        "Auricle": lambda clips=clips: ours.runner.submit(selection, clips).result(),
        "PyTorch": lambda mel=mel: theirs(torch.from_numpy(mel).to(device, dtype))[0].float().cpu(),
    }
    seconds = interleaved(cases, rounds=2 if rehearsing else 10)
    times = ", ".join(f"{name} {1000 * taken:.1f} ms" for name, taken in seconds.items())
    print(
        f"batch {batch}: {times}: {seconds['Auricle'] / seconds['PyTorch']:.2f} of PyTorch's time"
    )
