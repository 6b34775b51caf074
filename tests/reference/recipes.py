"""What each project of docs/recipes.md computes, said again with transformers' whisper-tiny."""

import math

import numpy as np
import torch
import transformers

SECOND = 16000


def padded(encoder, chunk):
    """Every hidden state of one window, (layers + 1, 1500, dim)."""
    mel = transformers.WhisperFeatureExtractor()(chunk, sampling_rate=SECOND, return_tensors="pt")
    return torch.cat(encoder(mel.input_features, output_hidden_states=True).hidden_states)


def block_outputs(encoder, chunk, pad):
    """The encoder's own layers, which unlike its forward take any length and apply no norm."""
    extractor = transformers.WhisperFeatureExtractor()
    mel = extractor(chunk, sampling_rate=SECOND, padding=pad, return_tensors="pt").input_features
    gelu = torch.nn.functional.gelu
    x = gelu(encoder.conv2(gelu(encoder.conv1(mel)))).transpose(1, 2)
    x = x + encoder.embed_positions.weight[: x.shape[1]]
    return torch.cat([x := layer(x, None) for layer in encoder.layers])


def chunks(audio, seconds):
    return np.split(audio, range(seconds * SECOND, len(audio), seconds * SECOND))


def so_vits_svc(encoder, audio):
    return padded(encoder, audio[: 30 * SECOND])[-1, : len(audio) // 320]


def seed_vc(encoder, audio):
    parts = []
    for start in range(0, max(len(audio) - 5 * SECOND, 1), 25 * SECOND):
        chunk = audio[start : start + 30 * SECOND]
        parts.append(padded(encoder, chunk)[-1, 250 if start else 0 : len(chunk) // 320 + 1])
    return torch.cat(parts)


def musetalk(encoder, audio):
    states = torch.cat([padded(encoder, chunk) for chunk in chunks(audio, 30)], dim=1)
    return states.transpose(0, 1)[: math.floor(len(audio) / SECOND * 50)]


def whisper_vits_svc(encoder, audio):
    deepest = -1 - len(encoder.layers) // 4
    return torch.cat(
        [
            encoder.layer_norm(block_outputs(encoder, chunk, False)[deepest])[: len(chunk) // 320]
            for chunk in chunks(audio, 15)
            if len(chunk) >= 320
        ]
    )


def whisper_at(encoder, audio):
    return torch.nn.functional.avg_pool2d(block_outputs(encoder, audio, "max_length"), (20, 1))


def mean_of_real_frames(encoder, audio):
    return padded(encoder, audio)[-1, : math.ceil(len(audio) / 320)].mean(0)


def mean_of_all_frames(encoder, audio):
    return padded(encoder, audio)[-1].mean(0)


def causal(encoder, audio):
    ends = range(1600, len(audio) + 1, 1600)
    return torch.stack([padded(encoder, audio[:end])[-1, end // 320 - 1] for end in ends])
