"""Audio input: the files and arrays that Auricle reads, how it times them, and what it refuses.

Audio may be a path, bytes, a binary file object, an array with `sample_rate`, an audio dict from
`datasets`, or a `Segment` of any of these. Auricle averages the channels, unless `channel` chooses
one, and resamples the result to the model's sample rate.

This page names options as Python does. In the command, `partial=True` is `--partial`, and
`channel="mean"` is `--channel mean`.

## Files

Auricle recognises a file by its content and not by its extension. That holds for a path, bytes, a
file object and stdin. No ffmpeg program is needed, because two libraries do the decoding:

- soundfile reads WAV, RF64, W64, AIFF, AU, CAF, NIST Sphere, FLAC, MP3, Ogg Vorbis and Opus.
- PyAV reads MP4, M4A, MOV, WebM, Matroska, AAC, AMR, WMA, WavPack, AC-3, AVI, MPEG-TS and others.

If a file has several sound tracks, Auricle reads the first and warns. Pass `track` to choose one,
counted from 0.

Bytes, file objects and pipes are first copied to a temporary file, from their current position.
To encode a live source as it arrives, pass its blocks of samples to `Encoder.stream`.

Only the file's own data is read. A playlist or a URL inside a file is never followed.

## Arrays

An array does not carry its sample rate, so pass `sample_rate` with it.

- **Types.** Floats are taken as they are, and should lie from -1 to 1. Integers are scaled by the
  range of their type. Unsigned integers are centred first.
- **Shapes.** An array has the shape `(n,)`, `(n, channels)` or `(channels, n)`. The shorter axis is
  taken to be the channels. In a stream, the first block settles which axis that is.
- **Other objects.** A list of numbers works, but a list of arrays does not. Any object with
  `__array__` works too. That includes a PyTorch tensor on the CPU, even one that is bfloat16 or
  requires a gradient.
- **Audio from `datasets`.** An audio dict needs either `array` and `sampling_rate` (or
  `sample_rate`), or `bytes`, or `path`. The audio decoder objects of `datasets` work too, as of its
  version 4.4.1.

## Resampling

Auricle resamples with soxr, as librosa does. Where `librosa.load` at the model's rate reads a file
in full, Auricle gives the same number of samples, and the same values to float32 rounding.

Auricle also reads to the end of some files in which librosa stops early:

- a variable-rate MP3 with no length header
- files of one format that were joined end to end, as by `cat`
- a FLAC file that holds more than its header states, as `ffmpeg -f concat -c copy` writes
- a chained Ogg file
- a WAV file of more than 4 GiB

Unlike librosa, Auricle does not take tags after the samples, or a VOC file's block headers, for
sound. Joined files decode to the same samples as they do one by one, and are then resampled as one
recording. The exception is a file that does not mark its own start, such as raw AAC, MPEG-TS or an
MP3 with no length header. It is decoded as more of the file before it, so the codec's padding stays
at the join.

If the sample rate or the number of channels changes midway, each stretch is mixed and resampled by
itself. If a recording turns mono midway, the mono stretch is used whichever `channel` you chose.

## Segments

The samples from `start` to `end` equal that slice of the whole decoded recording, bit for bit. To
keep that true, Auricle seeks only in arrays, PCM, G.711 and FLAC. Other formats are decoded from
their beginning, because a seek would change their samples.

In a file that is refused as damaged, a segment is refused too if the loss may lie before its end.
That includes every segment of a WAV, MP3 or M4A file that was cut off, because a size that falls
short does not say where the bytes were lost. A segment that ends some seconds before the damage is
read in a FLAC, Ogg or WavPack file, in a fragmented MP4, and in a file that states no size.

In a few rare kinds of file, any loss shows only in the totals. A segment of one costs a decoding of
the whole file, and is refused wherever the damage lies. They are VOC, FLAC in ASF, Vorbis in AVI,
and an AVI whose tracks are not closely interleaved.

## Time

Frame `k` of the features starts at `k / frame_rate` seconds into the recording. Where a file's
timestamps are irregular, Auricle gives a warning and does the following:

- **A gap of 15 ms to an hour**, as after a dropout, is filled with silence. So is a slow drift,
  once it reaches 0.1 s. Jitter in the timestamps does not count as a gap.
- **After a longer gap, or a jump back in time**, the frames follow the decoded sound and no longer
  match the timestamps.
- **If the sound starts more than 0.1 s after the picture or another track**, frames count from the
  first sample, and the warning gives the offset. Times in `start`, `end` and `spans` could then
  count from either point, so they raise an `AudioError`. Pass `track=0`, even if there is only one
  sound track, to confirm that they count from its first sample.

## What is refused

Each of these inputs raises an `AudioError` that names the audio and the cause.

Files:

- **A file that is cut off or damaged.** Pass `partial=True` to take what can be read. Audio that
  is lost from the middle then becomes silence, if the format has timestamps. Segments, above, says
  which parts of such a file are read even without `partial`.
- **A WAV, W64, RF64, AIFF, AU or CAF file with samples past its stated size.** Mend its header, or
  pass `partial=True` to take only the stated part.
- **Files of different formats that were joined end to end.** Pass them one by one. The same holds
  for joined HTK files, and for MPEG transport or program streams if a later one lacks the first
  one's sound track.
- **An AVI file, or FLAC in ASF, whose sound has more than 0.1 s of gaps**, because neither has
  timestamps that can be followed. Pass `partial=True` to close the gaps, which makes later sound
  come early.
- **Joined videos, if the sound of one starts after its picture.** Pass `track=0` to join their
  sound with no gap.
- **A WAV file of 24-bit samples in 4 bytes each**, as `arecord -f S24_LE` writes. Its header does
  not say which bytes hold the value. Record with `S24_3LE` or `S32_LE`, or pass the samples as an
  array.
- **A WAV file that holds DTS or AC-3 in place of its samples**, as for S/PDIF. Decode it with
  FFmpeg first.
- **Raw PCM or G.711 with no header.** Pass the samples as an array.
- **A Sphere file in a coding that cannot be read**, such as μ-law compressed with Shorten. Convert
  it with sph2pipe.
- **AMR that stores its pauses as comfort noise (DTX)**, with PyAV 18 or earlier. Upgrade PyAV, or
  convert the file with SoX, or pass `partial=True` to make the pauses silent.
- **An archive.** Unpack it first. Tar and Parquet shards need no unpacking if you give them to a
  corpus job (`auricle.embed`).
- **A file with no sound track.**

Samples:

- **An array of more than two channels**, because that is nearly always a batch of clips. The rule
  also holds for an array in a dict, a stream or a shard. For a batch, use `encode_many`. For one
  clip, pass `channel="mean"` or a channel's number.
- **Channels that are opposite in phase**, and so cancel out in their mean. Pass a channel's
  number, or `channel="mean"` to take the mean anyway.
- **Floats that peak above 16**, which are usually unscaled integers. Divide them by their full
  scale, such as 32768 for 16 bits. With `normalize=False`, floats may reach 2,048, provided that
  they are not all whole numbers.
- **Integers that use too little of their type's range**, such as 16-bit values in an int32 array.
  Pass them in their own type, or as floats. Signed integers of 32 or 64 bits are refused if they
  stay below 1/256 of their range, unless they are 16-bit samples that were shifted up. Unsigned
  integers of 16 bits or more are refused if they stay far below the middle of their range. A
  stream is held back for up to 30 s while its scale is in doubt.
- **Audio with no samples, or with NaN or infinite samples.**

An imprecise header is not treated as damage. A WAV file is read to its end if its size fields are
0, hold a placeholder, or have wrapped round at 4 GiB. So is an MP3 whose length is only estimated.

Auricle finds damage from a file's stated length, its timestamps, its checksums, and packets that
fall out of step. Some damage leaves none of those traces:

- A file that states no length, such as a streamed WAV, a browser's WebM or MPEG-TS, may have been
  cut off. So may a fragmented MP4, exactly between two fragments. Damage to the last few packets
  of such a file looks the same as a cut, and a lost beginning looks like a capture that began late.
- A few lost bytes may look exactly like a header that miscounts. A WAV file that lacks up to 8
  bytes is read if it still holds whole samples or blocks. The loss of 1 byte can hide behind the
  padding byte that follows samples of odd size, or behind a VOC file's closing byte. SoX
  understates a VOC file's size, which hides a loss of up to 9 bytes. Except in the first case, the
  samples after the loss may be noise.
- Whole packets or samples may have been lost from a stream with no timestamps, such as raw AAC or
  a streamed WAV. In a file with timestamps, a loss of under 15 ms passes for jitter.
- Bytes may have changed inside a packet that has no checksum, and its decoder may then give noise
  or drop that packet's sound. Auricle checks the checksums of Ogg, FLAC, WavPack, TTA, TAK,
  Monkey's Audio, AC-3 and E-AC-3.

The search for joins has never run on a real DSS, OpenMG, QCP, XWMA or bare RealAudio file.

## Limits

A file is refused before it is decoded if its header is outside these limits:

- The sample rate must be from 1,000 to 768,000 Hz.
- There may be at most 64 channels.
- The stated length may be at most 240 hours.

Decoding, resampling, encoding, pooling and writing all work on one window at a time. Except with
speaker models and your own modules, memory therefore does not grow with the length of the audio,
apart from the array that `encode` returns. While the command writes the features of an input of
several windows, it needs disk space for two copies of those features.
"""

# The default sample rate. The rate that a given model takes is its front end's `sample_rate`.
SAMPLE_RATE = 16000
