"""How Auricle turns folders, lists and shards into segments.

A *list* is a file that names audio, such as a CSV manifest, Kaldi's `wav.scp` or a subtitle file.
A *shard* is a tar or Parquet file that holds the audio itself. A *segment* is the audio that gives
one result: a whole file, or a part of one. `auricle embed`, `auricle list`, `auricle.embed` and
`auricle.segments` all follow the rules here, and take several inputs at once.

This page writes options as flags. In Python, `--keep-path` is `keep_path=True`, and
`--columns start=from,end=` is `columns={"start": "from", "end": None}`.

## Checking how a list is read

For each folder, glob or list that you name, a job prints one line that says how it was read. To see
every segment, run `auricle list INPUT -o clips.csv`. It writes a plain `.csv` or `.jsonl` manifest
with absolute paths, which `embed` reads as the same job. If any row is known to be bad, `auricle
list` names that row and exits with status 1.

Auricle never guesses a list's meaning from its audio. An ambiguous list is refused before any
work, and the error gives the cause and the `--columns` that resolves it.

A text list may be gzipped. It may be in UTF-8 or UTF-16, and have any line endings.
The limits are 2 GiB for a list, 10,000 columns, and 16 million characters in a cell.

## Folders

A folder is searched recursively.

- A file with a usual audio or video extension, in upper or lower case, is an input even if it is
  damaged. The job then reports it as a failure.
- Any other file is an input if it opens as audio. Transcripts, arrays, pictures, backups and
  partial downloads are not tried.
- Shards in the folder are read along with its audio files.
- Hidden folders and the `._*` files of macOS are skipped.
- Links are followed, unless they lead to a folder that contains the one you gave. Each folder is
  visited once.
- A dead link, a folder that cannot be listed, and a tar file with an unsupported compression are
  reported as failures.

The job's first line counts the files that were passed over. The count includes any list, any shard
with no audio in it, and the members of a tar file that are neither audio nor labels.

If a folder has no audio files, Auricle reads its `wav.scp`. Without one, it reads the folder's
shards, or else its RTTM, CTM, TextGrid, SRT and WebVTT files. A folder that holds both audio files
and Kaldi's `wav.scp` and `segments` is refused, since you could mean the files or the segments.

## Ids

Each segment has an id, which names its output file or its row in a table.

- **A file in a folder or a glob** is named by its path within the folder, or after the glob's
  fixed part, without the extension. An uncommon extension stays if two files would otherwise share
  an id, as `a.wv1` and `a.wv2` would.
- **A file given by itself** is named by its file name, without the extension.
- **A row of a list** is named by its `id` column. Without one, it is named by its path within
  `--root` or the list's folder, or by its whole path if the file is elsewhere. A row with times
  adds `_START-END`. If two channels would share an id, each adds a suffix such as `_ch0`.
- **A clip in a shard** is named `SHARD/NAME`.

Two different inputs with the same id are refused before any work. Use `--keep-extension` or
`--keep-path` to tell them apart. An id that would lead outside the output folder is refused too.

## Manifests

A manifest is a table (`.csv`, `.tsv`, `.txt` or `.parquet`), a file of JSON objects (one on each
line, or one array), or a plain list of paths. A table's cells may be separated by commas,
semicolons, tabs or bars. Its header is the first line that has a heading for the path. A table may
have title rows, blank rows, headings in upper or lower case, and decimal commas.

A column's *role* is what it holds, such as the path or the start time. Its heading gives the role:

| Role | Headings |
|---|---|
| `path` | `path`, `file`, `file_name`, `audio`, `audio_filepath`, `wav` and the like |
| `id` | `id` |
| `start` | `start`, `begin`, `onset`, `tmin`, `xmin`; also `offset`, if there is no `onset` |
| `end` | `end`, `stop`, `tmax`, `xmax`; also `offset`, if there is an `onset` |
| `duration` | `duration`, `dur` |
| `channel` | `channel`, `chan`, `channel_id`, `channel_index`, `channel_selector` |

- Every other column is a label, which is copied into an output table. A heading such as
  `label:duration` is always a label, and is stored without that prefix.
- A time is written in seconds, as `mm:ss.s`, or as `h:mm:ss.s`. Its heading may add `time` and a
  unit, as in `start_ms`, `End Time (s)` or `start_sample`. Samples count at the file's own rate.
- A row with no times is the whole file. For a row that runs from the start of its file or to the
  end, write the word `start` or `end` in that cell.
- In a table with no start column, a duration is taken to describe the file and does not cut it,
  unless `--columns` names that column.
- A channel is a number from 0, `A` or `B`, or `left` or `right`. An empty cell means the mean of
  all channels. The headings `channel_from_0` and `channel_from_1` say where the numbers start.
- `auricle list` writes a `shard_member` column to name a clip inside the shard at `path`.
- A spreadsheet would run a cell that starts with `=`, `+`, `-` or `@` as a formula. So
  `auricle list` puts an apostrophe before such a text, and Auricle removes it when reading.

For other headings, give the roles yourself: `--columns path=wav,start_ms=from,end_ms=to`. Name a
column by its heading, or by its number from 1, which also works for a list with no header. The
roles are those in the table, `channel_from_1`, and each time with `_ms` or `_sample` added. An
empty name, as in `--columns start=,end=`, says that no column has that role.

Relative paths start from `--root`, or else from the manifest's folder. A `..` after a link leads
where the operating system would go. If the manifest is itself a link, files are looked for from
both the link's folder and its target's.

A segment of no length fails alone, and so does one that starts past the end of its file. A segment
that only ends past the end is cut there, and its result gets a note.

## Ambiguous manifests

A manifest is refused in each of these cases.

- **A column without a role may hold times,** such as one headed `from` or `File Offset`, or with
  cells like `[1.0, 2.0]`. Name the start, and the end or the duration. For whole files, give
  `--columns start=,end=`.
- **A column without a role may hold a channel,** such as one headed `side`, or a `channel` column
  holds other words. Give `--columns channel=NAME`, or `--columns channel=` if there is no channel.
- **The channels reach 2 and are never 0,** so they may count from 1. Give `--columns channel=NAME`
  or `--columns channel_from_1=NAME`.
- **One file is in several rows, and no column holds times.** Name the times, or give
  `--columns start=,end=`. Rows that have the same `id` may repeat a file.
- **Two columns have the same role,** or a duration differs from end minus start by more than
  0.02 s. Name the column to use, or ignore the other, as in `--columns duration=`.
- **Times have no stated unit, and may not be seconds.** That is so if they are all whole numbers
  and some row's end is at least 400 after its start, or if another time column is in milliseconds
  or samples. A column of times such as `10:00` is in seconds. Name the others with their unit.
- **A row has one time, and the other is missing or not finite.** Fill in the cell.
- **A time such as `1,234` could have a decimal mark or a thousands separator,** and nothing else
  in the list shows which. Write it with another number of decimals.

## Toolkits' lists

Auricle reads a toolkit's list as that toolkit does. If the toolkit's paths start from a working
folder, a file is looked for from both the list's folder and the current folder. Finding two
different files is an error, which `--root` resolves.

- **NeMo** lists are JSON with `audio_filepath`, and `duration` or `offset`. A row is `duration`
  seconds from `offset`, or from 0. If the duration is absent, null or 0, the row runs to the end.
  Paths may also start from the current folder.
- **SpeechBrain** lists are CSV or JSON with `ID` and `wav`. Whole numbers in `start` and `stop`
  count samples, unless every row would then be under 400 samples long, in which case they are
  seconds. If `start` equals `stop`, the row runs to the end. `$data_root` and `{data_root}` stand
  for `--root`.
- **fairseq** lists have a folder on the first line, and then each path with its number of samples.
  `--root` replaces that folder.
- **Lhotse** recordings give a row for each of their files. A cut gives its times and channel, and
  the fields of its supervision become labels. Mixed cuts, padding cuts, transforms that change the
  sound, and sources that are not files are refused.
- **Kaldi's** `wav.scp` is read with the `segments` file beside it, if there is one. `text`,
  `utt2spk` and `utt2lang` become labels. The first channel is used, unless `segments` or
  `--channel` names another. A recording takes its channel from `reco2file_and_channel` if it shares
  its audio file with another recording, or if that file has the name that this list gives. Paths
  may also start from the folder that holds `data`. **A command in `wav.scp` is never run.** It is
  refused, and so is an entry in a Kaldi archive.
- **Common Voice** keeps its audio in `clips/`, which is searched too. Quotation marks are read as
  part of the text.
- **Hugging Face's audiofolder** metadata is read like any other manifest.

The tests read files that Lhotse (including its Kaldi export), pyannote, praatio, webdataset and
`datasets` wrote, and compare SpeechBrain's lists with its own reader. The other test lists follow
their projects' layouts, but were not written by those projects.

## Transcripts and annotations

| List | Segments | Labels |
|---|---|---|
| RTTM | Each `SPEAKER` line | `speaker` |
| CTM | Each word | `text`, `confidence` |
| TextGrid, long or short | Each interval with a text, in every interval tier | `tier`, `text` |
| SRT, WebVTT | Each cue with a text | `text` without tags; `speaker` from all its `<v>` tags |
| Whisper's JSON | Each of its `segments` | All other fields but `id`, `seek` and `tokens` |
| Audacity's labels (`.txt`) | Each label | `text` |

These lists give no path. The audio is the file with the same name as the list, either beside the
list or under `--root`. `talk.en.vtt` also finds `talk.wav`. If `--root` holds a folder that is
named like the list's own folder, the audio must be in that folder. This keeps one speaker's list
from taking another speaker's file of the same name.

In RTTM and CTM, each row names its own recording. If all rows give one name and no audio file has
that name, the list's own name is tried. Channels count from 1, and a recording whose rows name
only channel 1 gets the mean of its channels. A side such as `A` or `left` always means that
channel. A name with a space in it would shift the fields, and is refused.

## Shards

A shard is read as a stream, one clip at a time, and a job can resume in the middle of one. A job
first lists the shard, which for a gzipped shard means reading all of it.

**Tar files** (`.tar`, `.tar.gz`, `.tgz`). The clips are the members with an audio extension. As in
WebDataset, adjacent members whose names agree up to the first dot form one sample. A clip's labels
are the keys of its sample's `.json` file, and the text of its `.txt`, `.text`, `.cls`, `.lab` and
`.transcript` files. If the clips of a sample have label files of their own, each clip takes only
its own.

**Parquet files** need the extra `parquet`. The audio column holds `bytes` and `path`, or `array`
and `sampling_rate`, or plain bytes. If there are several, choose with `--columns path=NAME`. The
other columns are labels, unless they hold bytes. A clip is named by its file name, or by its row
number if file names repeat, or by the column in `--columns id=NAME`. If `datasets` has cast the
column to a rate below 16 kHz, the audio is resampled to that rate first, as `datasets` would do.
Integer samples are scaled by their column's type.

A clip fails alone if it is damaged, is a link, is over 2 GiB, or has a name that would lead
outside the output. When the output is a table, a clip also fails if its labels cannot be read. A
place where a shard is cut off or has lost a header is reported as a failure too. Other archives,
such as zip files, are refused by their extension. `Encoder.encode` takes no archive of any kind.

## Inputs from Python

`embed` also takes any iterable of `Segment` objects or audio dicts, such as a `datasets.Dataset`.
A `Segment` is an immutable record of some audio, with an optional start, end, channel, id and
labels. The start, end and channel of a segment or an audio dict take priority over the call's.

A dataset's row must have one column of audio, or `columns={"path": NAME}` must choose one. The
other columns are labels. If one of them may hold a time, the row is refused, unless
`columns={"start": None}` says that the audio is already the whole clip. The id is the row's `id`,
or else the name of its file on disk, or else its position.

Audio in memory is taken 64 MiB at a time, so `report.total` grows as the job goes. A checksum
tells whether that audio has changed since the last run. Audio in memory cannot be sent to Ray: use
`BatchEncoder` for that.

`auricle.segments` lazily yields the segments that `embed` would take, with the same ids:

    >>> clips = list(auricle.segments("clips.csv"))
    >>> features = list(encoder.encode_many(clips))

A segment's `labels` hold the list's other columns. Its `audio` is an absolute path, except for a
clip in a shard, audio in memory, and a row that is known to be bad. Those are objects that
`encode` takes, and encoding the bad row raises its error. In `encode_many`, the segments of one
file share one pass of the decoder if they come in the order of their starts.
"""
