"""The model families that Auricle runs, and the rules of each.

## The families

Each entry gives the family's `model_type` in transformers, and the weights with which Auricle was
checked against transformers. "Perturbed weights" are randomised, untrained weights in the real
architecture. No published checkpoint has been run except those that are named here.

wav2vec2 and related models come in two styles. The base style has post-norm blocks, and a group
norm after the first convolution. The large style has pre-norm blocks, and a layer norm after each
of the feature extractor's convolutions.

- **Whisper** (`whisper`), of any size and with 80 or 128 mels. Checked with the trained tiny, base,
  small and large-v3-turbo.
- **wav2vec 2.0, XLS-R and MMS** (`wav2vec2`). Checked with the trained wav2vec2-base-960h. The
  large style and MMS's language adapters were checked with perturbed weights.
- **HuBERT and ContentVec** (`hubert`), and **WavLM** (`wavlm`). Checked only with perturbed
  weights, in the base and large styles.
- **data2vec-audio** (`data2vec-audio`) and **UniSpeech-SAT** (`unispeech-sat`). Checked only with
  perturbed weights.
- **MERT** (`mert_model`). Checked only with perturbed weights, against HuBERT's code at 24 kHz and
  never against MERT's own code.
- **wav2vec2-conformer** (`wav2vec2-conformer`). Checked with the trained
  facebook/wav2vec2-conformer-rope-large-960h-ft. Relative positions were checked with perturbed
  weights.
- **w2v-BERT 2.0** (`wav2vec2-bert`). Checked with the trained facebook/w2v-bert-2.0. Its task heads
  and its length adapter were checked with perturbed weights.
- **Parakeet** (`parakeet_ctc`, `parakeet_tdt`, `parakeet_rnnt`, `parakeet_encoder`). Checked with
  the trained nvidia/parakeet-ctc-0.6b and parakeet-tdt-0.6b-v3. RNN-T was checked with perturbed
  weights.
- **The audio encoders, or "towers", of Qwen2-Audio** (`qwen2_audio`) **and Voxtral** (`voxtral`).
  Checked with whisper-tiny's trained weights placed in each tower. Qwen2-Audio was also checked
  with perturbed weights.

The speaker models (WeSpeaker's ResNets, ECAPA-TDNN and CAM++) come from other toolkits, and have
their own section below.

## wav2vec2 and related models

These rules apply to wav2vec 2.0, XLS-R, MMS, HuBERT, ContentVec, WavLM, data2vec-audio,
UniSpeech-SAT and MERT. They also apply to wav2vec2-conformer, which counts as a pre-norm model. It
has wav2vec2's convolutions and then conformer blocks, with rotary or relative positions.

- Layers are numbered like transformers' `hidden_states`, except that by default the last layer
  equals `last_hidden_state`. For a pre-norm model, `final_norm=False` gives the last layer before
  the final norm.
- Clips are never padded, because padding changes these models' features.
- The checkpoint sets the sample rate. MERT's is 24 kHz, which gives 75 frames a second.
- At the usual strides, `n` samples give `floor((n - 400) / 320) + 1` frames. A clip of fewer than
  400 samples raises `AudioError`.
- A clip that fits the window (30 s by default, 120 s at most) equals one pass of transformers.
- Longer audio is cut into windows, and its frames stay evenly spaced. Each window also reads the 80
  further samples that its last frame needs. Each window is normalised separately.
- The input is normalised if the checkpoint's preprocessor config says `do_normalize`. The option
  `normalize` overrides the config. If the checkpoint has no such file, encoding raises `ModelError`
  until you pass `normalize`.

### MMS's languages

`auricle.load("facebook/mms-1b-all", adapter="fra")` loads MMS for French. The language adapters and
the CTC head come from the checkpoint's `adapter.fra.safetensors` (or `.bin`). The labels come from
that language's part of `vocab.json`. Without `adapter`, you get the language that the checkpoint's
main weights hold.

All languages share one converted model in the cache. `auricle convert --adapter fra` writes a file
that holds only that language.

## w2v-BERT 2.0

- The input is Kaldi's filter bank, with each band normalised over the window. The filter bank's
  rows, which are 10 ms apart, are stacked in pairs to make frames.
- `n` samples give `floor((n - 240) / 320)` frames. These are the frames that transformers'
  attention mask keeps. A clip of fewer than 560 samples raises `AudioError`.
- If the filter bank has an odd number of rows, transformers adds a last frame that the mask hides.
  `trim=False` returns that frame too, as transformers computes it. The exception is a last window
  that holds only one row, because a single row cannot be normalised.
- A clip that fits the window (30 s by default, 120 s at most) equals one pass of transformers.
- Longer audio is cut into windows, and its frames stay 20 ms apart. Each window is normalised
  separately.
- Checkpoints that were fine-tuned for CTC often end in a length adapter (`add_adapter`), and so
  give 25 frames a second.

## Parakeet

- The input is NeMo's log-mel, with each band normalised over the window.
- `n` samples give `ceil(floor(n / 160) / 8)` frames, which is 12.5 a second. These are the frames
  that transformers' attention mask keeps, and `trim` does not change them. A clip of fewer than 320
  samples raises `AudioError`.
- A clip that fits the window (30 s by default, 120 s at most) equals one pass of transformers in
  float32. Longer audio is cut into windows.
- The CTC checkpoint includes its head, so it can give words. For a TDT or RNN-T checkpoint, only
  the encoder runs, without the projection that feeds the decoder.
- The early hidden states of the CTC checkpoint exceed 100,000. They do not fit in float16, so
  `auricle embed --dtype float16` refuses to store them.
- A `.nemo` archive is refused. Load the transformers files of the same repository, or convert the
  archive with transformers' script.

## Qwen2-Audio and Voxtral

Load the checkpoint of the whole model. Auricle fetches only the weights files that hold the tower
and its projector.

Qwen2-Audio masks its padding, so a clip costs only its own frames, and the option `padding` does
not apply. `encode` returns the tower's `last_hidden_state` for the frames that hold audio. `n`
samples give `floor(ceil(n / 320) / 2)` frames, which is 25 a second. `head=True` also applies the
projector, and so returns what the language model reads.

Voxtral's tower is a Whisper encoder, and takes all of Whisper's options. Its projector is not run.
As in transformers, its windows are cut from one log-mel of the whole recording. That log-mel is
clamped relative to the recording's loudest part, which is known only at the end. So the windows
wait in a temporary file, and `stream` yields nothing until the audio has ended. With `hop`, or with
other windows or a shorter padding than the default, each window has its own log-mel, as in Whisper.

## Models that halve their rate

Qwen2-Audio averages its frames in pairs after the last block. w2v-BERT's length adapter has a
stride of two. Auricle halves the rate of the earlier layers too, so that all layers share one
`frame_rate`. For Qwen2-Audio it applies the same averaging. For w2v-BERT it takes the frames on
which the length adapter's output frames are centred.

`final_norm=False` returns every layer as its block computed it, at twice `frame_rate`.

## Task heads

`head=True` returns the output of the checkpoint's task head. Auricle runs these heads:

- **CTC** (transformers' `…ForCTC`) gives logits of shape `(frames, classes)`. `Encoder.words`
  decodes them into words.
- **A frame classifier** (`…ForAudioFrameClassification`) gives logits of shape `(frames, classes)`.
- **A clip classifier** (`…ForSequenceClassification` or `WhisperForAudioClassification`) gives
  logits of shape `(classes,)`.
- **A tanh classifier** with mean pooling (`…ForSpeechClassification`, as in audEERING's models)
  gives logits of shape `(classes,)`.
- **An x-vector head** (`…ForXVector`) gives the embedding.
- **Qwen2-Audio's projector** (`multi_modal_projector`) gives frames of the language model's width.
- **A projection** (`final_proj`, as in ContentVec) is applied to each layer that `layers` chooses,
  and gives `(frames, width)`.

CTC was checked with the trained wav2vec2-base-960h and parakeet-ctc-0.6b. The other heads were
checked with perturbed weights. Whisper's classifier was checked on the trained tiny encoder.

These rules apply to heads:

- A head reads the same layers as in transformers, which may be a weighted sum of all layers. So
  `layers` and `final_norm` apply only to a `final_proj` head.
- Frames of logits work with `pool`, `spans` and `stream`, like any other frames.
- On audio longer than a window, a head that gives one vector pools all the windows' frames
  together.
- Whisper's classifier includes the padding's frames if the audio fits one window, because it was
  trained that way. A short `padding` therefore changes its logits. On longer audio it pools only
  the frames that hold audio.
- The clip classifiers of other families also accept `spans` and `--in-context`.
- An x-vector head needs at least 16 frames at its usual sizes. On w2v-BERT it also pools the masked
  frame that follows an odd number of rows, as transformers does.
- `Encoder.labels` comes from the config's `id2label`. For CTC it comes from the `vocab.json` or
  `tokenizer.json` beside the weights, or from fairseq's dictionary. It is `None` if the checkpoint
  had no labels when it was converted.
- In a table, each row from a clip classifier also has a `top_label`, unless the config's
  `problem_type` is regression.
- A LoRA adapter's own head replaces the base model's head. The new head's labels, and whether it
  sums layers, are read only from a `config.json` or `vocab.json` beside the LoRA adapter. So save
  the trained model's files there.
- In a pre-norm wav2vec2, the weighted sum follows the version of transformers that saved the
  checkpoint. Versions before 5.16 sum the last layer after the final norm, and later versions sum
  it before. `"tie_last_hidden_states"` in the config overrides the version. That key is required if
  the config names no version.
- Auricle recognises a head by the names of its layers and by the class in the config. If the
  checkpoint has no head that Auricle knows, `head=True` raises a `ModelError` that says what the
  checkpoint holds. The encoder still works.

## Speaker models

A speaker model returns one vector for a clip. The vector is what the original toolkit returns, and
is not scaled to unit length. Give `load` a hub id, a folder or the weights file. The files are read
as data, and no code in them is run.

- **WeSpeaker's ResNets**, of any depth, load from pyannote's `pytorch_model.bin`, or from
  WeSpeaker's `avg_model.pt` beside its `config.yaml`. The front end is Kaldi's filter bank with a
  Hamming window, on samples scaled to the range of 16-bit integers.
- **ECAPA-TDNN** loads from SpeechBrain's `embedding_model.ckpt` beside its `hyperparams.yaml`.
  Auricle ignores any other path to the weights that the YAML file names. The front end is
  SpeechBrain's `Fbank`.
- **3D-Speaker's CAM++** loads from a state dict, such as `campplus_cn_en_common.pt`. The front end
  is Kaldi's filter bank with Povey's window, on samples from -1 to 1.
- **WeSpeaker's CAM++** loads from `avg_model.pt` beside its `config.yaml`. It has the same front
  end as WeSpeaker's ResNets.

Every one of these front ends then subtracts each band's mean.

The toolkits save the same tensors but compute different filter banks. So a state dict without its
settings file is refused, except for 3D-Speaker's CAM++, which is published that way. Auricle tells
WeSpeaker's CAM++ from 3D-Speaker's by the file's name and by its classifier. If you rename the file
and also remove the classifier, keep `config.yaml` beside it.

**Only CAM++ has been checked with trained weights.** The ResNets and ECAPA-TDNN were checked
against pyannote's and SpeechBrain's own classes and saved files, with perturbed weights whose
running statistics come from real speech. No published file of those two families has been fetched
or run. WeSpeaker's file format was checked with weights that WeSpeaker's source code saved.

### Lengths

A clip is encoded in one pass, as in the original toolkit, so memory grows with the clip's length.
Ten minutes take 1.3 to 2 GiB, and a longer clip raises `AudioError`. For longer audio, pass
segments, or use `slide`, whose memory does not grow.

A clip also raises `AudioError` if it is shorter than 105 ms for a ResNet, 45 ms for CAM++, or 40 ms
for ECAPA-TDNN. The options `window`, `overlap`, `lookahead`, `hop`, `pool` and `spans` do not apply
to the vector.

### Frames, and pooling them yourself

`head=False` returns the frames that the model pools, and then all the usual options apply. These
frames are the model's only hidden state, so `num_layers` is 0.

| Model | Frames a second | Width |
|---|---|---|
| ResNet34 | 12.5 | 2,560, which is 10 bands of 256 channels |
| ECAPA-TDNN | 100 | 3,072 |
| CAM++ | 50 | 512 |

`Encoder.pool_frames(frames, weights)` pools one clip's frames into one vector for each row of
`weights`. A row has a weight for every frame, such as one speaker's activity. With a row for each
speaker, the network runs only once for all the speakers in a clip.

As in pyannote, the pooling is then a weighted mean and standard deviation. In ECAPA-TDNN, your
weights multiply the pooling's own attention weights. A row of zeros gives a vector that says
nothing about any speaker.

## Refused variants

Loading a checkpoint with any of these settings raises a `ModelError` that names the setting.

- **Every family from transformers:** `is_causal`, `configuration_files`, or a feature extractor of
  another family's class.
- **Whisper and the towers:** any activation but erf GELU; pooling or causal attention inside a
  Whisper; padding on the left or with a value other than 0; dither; or a non-standard
  `chunk_length`, FFT size or hop.
- **wav2vec2 and related models:** any activation but erf GELU; `add_adapter`;
  `conv_pos_batch_norm`; or MERT's `feature_extractor_cqt` and `deepnorm`.
- **wav2vec2-conformer:** any activation but swish in the blocks; no position embeddings; or
  `add_adapter`.
- **w2v-BERT:** positions other than `relative_key`; any activation but swish; a length adapter
  without the default sizes; `use_intermediate_ffn_before_adapter`; padding on the left; or no
  attention mask.
- **Parakeet:** any activation but swish in the blocks, or any but ReLU in the subsampling;
  subsampling filters other than 3 by 3 at a stride of 2; a non-standard sample rate, FFT size,
  window, hop or pre-emphasis; or padding on the left.
- **Speaker models:** front ends and normalisations other than those above; dither in pyannote; any
  pooling but the mean and standard deviation in a ResNet or CAM++; and in ECAPA-TDNN, grouped
  convolutions or any activation but ReLU.

## Where a model takes higher precision

On the tuned CPU kernels, `fast` normally computes matmuls in int16, and `draft` in int8. A model
magnifies the rounding errors of some layers, so those layers take higher precision. "Fine int16"
below is an int16 format whose accuracy lies between `fast` and float32.

**Whisper**

- In `fast`, a model with 24 or more blocks takes float32 in both convolutions and the first block.
  It takes fine int16 in the next nine blocks, and in the second matmul of every later feed-forward
  network. Smaller models need no higher precision.
- In `draft`, both convolutions and the first block take int16.
- The towers of Qwen2-Audio and Voxtral follow the same rules.

**wav2vec2 and related models**

- In `fast`, the second to fourth convolutions take fine int16. The feature extractor's other
  convolutions, and the attention scores of the first two blocks, take float32.
- In `fast`, a clip with near-silence takes float32 from the first convolution to the end of the
  third block, and fine int16 in the next two blocks. Near-silence is 0.3 s that lies at least 50 dB
  below the clip's mean power. On a GPU, every clip is treated this way.
- In `draft`, the first convolution takes float32. The fifth to seventh convolutions, the feature
  projection, the position convolutions, the first two blocks' attention, and the attention scores
  of every block take int16.

**wav2vec2-conformer**

- In `fast`, the second to fourth convolutions and the first block take fine int16. The feature
  extractor's other convolutions, and the feature projection, take float32.
- In `draft`, the feature extractor, the feature projection, and the 23rd and 24th blocks take
  int16.

**w2v-BERT**

- In `fast`, the feature projection takes float32, and the first six blocks take fine int16.
- In `draft`, the feature projection and the first four blocks take int16.

**Parakeet**

- In `fast`, the subsampling takes float32, and the first four blocks take fine int16.
- In `fast`, a steady sound, such as a tone, hum, noise or silence, takes float32 in the first six
  blocks. The first such clip makes a float32 copy of those weights, which takes 0.6 GB. On a GPU,
  every clip is treated this way.

**Speaker models**

- In `fast` and `draft`, the 2-D convolutions and the final projection take float32.
- In `draft`, CAM++ takes int8 only in the first matmul of each dense layer after the first stage.
  ECAPA-TDNN takes no int8 at all.

## The same bits

On the tuned CPU kernels, a clip's features have the same bits whatever the number of threads, the
other clips in its batch, or the earlier calls. Features may differ between instruction sets and
between devices, within the error budget that the performance page gives. That budget does not cover
quantised weights or a short `padding`.
"""

from .base import SpeechModel
from .campplus import CamPlusPlus
from .data2vec import Data2VecAudio
from .ecapa import Ecapa
from .parakeet import Parakeet
from .qwen2_audio import Qwen2Audio
from .resnet import ResNet
from .wav2vec2 import Hubert, UniSpeechSat, Wav2Vec2
from .wav2vec2_bert import Wav2Vec2Bert
from .wav2vec2_conformer import Wav2Vec2Conformer
from .wavlm import WavLM
from .whisper import Whisper

__all__ = ["FAMILIES", "SpeechModel"]

FAMILIES: dict[str, type[SpeechModel]] = {
    family.architecture: family
    for family in (
        Whisper,
        Qwen2Audio,
        Wav2Vec2,
        Hubert,
        WavLM,
        UniSpeechSat,
        Data2VecAudio,
        Wav2Vec2Bert,
        Wav2Vec2Conformer,
        Parakeet,
        ResNet,
        Ecapa,
        CamPlusPlus,
    )
}
