"""What each project of docs/recipes.md computes with wav2vec2's kin, said again with transformers.

Each takes a model, its folder and the samples. The folder's config says to normalise.
"""

import heads
import librosa
import numpy as np
import torch


def _states(model, samples):
    values = torch.as_tensor(samples, dtype=torch.float32).reshape(1, -1)
    return torch.cat(model.base_model(values, output_hidden_states=True).hidden_states)


def rvc(model, folder, audio):
    frames = model.final_proj(_states(model, audio)[9])
    return torch.nn.functional.interpolate(frames.T[None], scale_factor=2)[0].T


def knn_vc(model, folder, audio):
    return _states(model, audio)[6]


def gpt_sovits(model, folder, audio):
    scaled = audio / np.abs(audio).max() * (0.95 * 0.5 * 1145.14) + 0.5 * 1145.14 * audio
    resampled = librosa.resample(scaled, orig_sr=32000, target_sr=16000)
    return model(torch.from_numpy(resampled)[None]).last_hidden_state[0].T


def wan_s2v(model, folder, audio):
    # As transformers 4, which it requires, lists them.
    model.config.tie_last_hidden_states = True
    states = _states(model, heads.values_for(folder, audio)).transpose(1, 2)
    size = int(states.shape[2] / 50.0 * 30)
    return torch.nn.functional.interpolate(states, size, mode="linear", align_corners=True).mT


def audeering_emotion(model, folder, audio):
    return model.head(heads.values_for(folder, audio))[0]


def speech_units(model, folder, audio, centroids):
    frames = _states(model, heads.values_for(folder, audio))[6]
    return torch.cdist(frames.double(), torch.tensor(centroids).double()).argmin(1)
