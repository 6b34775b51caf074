"""Records a few of transformers' values on the sample, for the tests that run without PyTorch.

Run it in the environment that `make pytorch` builds.
"""

import json
from pathlib import Path

import soundfile
import torch
import transformers

ROOT = Path(__file__).parents[1]
FRAMES, CHANNELS = [0, 1, 137, 400, 548], slice(0, None, 24)


def rounded(values):
    return json.loads(
        json.dumps(values.tolist()), parse_float=lambda text: float(f"{float(text):.7g}")
    )


samples, rate = soundfile.read(ROOT / "auricle/tools/sample.flac", dtype="float32")
mel = transformers.WhisperFeatureExtractor()(samples, sampling_rate=rate, return_tensors="pt")
whisper = transformers.WhisperModel.from_pretrained("openai/whisper-tiny", dtype=torch.float32)
with torch.no_grad():
    states = torch.cat(whisper.encoder(mel.input_features, output_hidden_states=True).hidden_states)

record = {
    "transformers": transformers.__version__,
    "frames": FRAMES,
    "channel_step": CHANNELS.step,
    "log_mel": rounded(mel.input_features[0][::8, FRAMES]),
    "openai/whisper-tiny": rounded(states[:, FRAMES, CHANNELS]),
}
(ROOT / "tests/data/recorded.json").write_text(json.dumps(record) + "\n")
