"""When is each word spoken? Aligns a transcript with a CTC model's logits.

    python examples/word_timings.py talk.flac "What was said in it"

Prints a table with path, start, end and word. `auricle embed --in-context` takes it as a manifest.
Numbers must be spelt out, and the transcript must hold all that is said.
"""

import argparse
import csv
import os
import sys

import numpy as np

import auricle

# A table of this many choices takes as many bytes: about half an hour of speech.
MAX_CHOICES = 4 << 30


def best_path(scores, symbols, blank):
    """Viterbi. For each frame, its place in blank, symbol, blank, symbol ... blank."""
    states = np.full(2 * len(symbols) + 1, blank)
    states[1::2] = symbols
    # The blank between two symbols may be left out, unless they are the same.
    skip_cost = np.where(states[2:] != states[:-2], 0, -np.inf)
    best, steps = np.full(len(states), -np.inf), np.zeros((len(scores), len(states)), np.uint8)
    best[:2] = scores[0, states[:2]]
    for frame in range(1, len(scores)):
        ways = np.full((3, len(states)), -np.inf)
        ways[0], ways[1, 1:], ways[2, 2:] = best, best[:-1], best[:-2] + skip_cost
        steps[frame], best = ways.argmax(0), ways.max(0) + scores[frame, states]
    place = len(states) - 2 + int(best[-2:].argmax())
    if best[place] == -np.inf:
        raise ValueError("the audio is too short for the transcript")
    path = []
    for step in steps[::-1]:
        path.append(place)
        place -= int(step[place])
    return np.array(path[::-1])


def word_timings(encoder, audio, transcript):
    """(word, start, end), in seconds."""
    numbers = {label: number for number, label in enumerate(encoder.labels or ())}
    if not {"<pad>", "|"} <= numbers.keys():
        raise ValueError("the model needs a CTC head with a vocabulary of letters, <pad> and |")
    in_its_case = str.upper if "A" in numbers else str.lower
    symbols, words = [], []
    for word in transcript.split():
        letters = [numbers[x] for x in in_its_case(word) if x in numbers and x != "|"]
        if any(x.isalnum() and x not in numbers for x in in_its_case(word)):
            raise ValueError(f"the model cannot spell {word!r}; write it in its letters")
        if letters:
            words.append((word, len(symbols), len(symbols) + len(letters) - 1))
            symbols += [*letters, numbers["|"]]
    if not words:
        raise ValueError("the transcript has no words")
    # With context on both sides, a word at a window's edge is heard as well as any other.
    logits = encoder.encode(audio, head=True, overlap=2, lookahead=2)
    if 2 * len(symbols) * len(logits) > MAX_CHOICES:
        raise ValueError("the audio is too long to align at once; cut it into parts")
    # Every path takes one score from each frame, so the logits need no softmax.
    path = best_path(logits, symbols[:-1], numbers["<pad>"])
    for word, first, last in words:
        frames = np.flatnonzero((path >= 2 * first + 1) & (path <= 2 * last + 1))
        yield word, frames[0] / encoder.frame_rate, (frames[-1] + 1) / encoder.frame_rate


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("audio")
    parser.add_argument("transcript")
    parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
    arguments = parser.parse_args()
    try:
        with auricle.load(arguments.model) as encoder:
            timings = list(word_timings(encoder, arguments.audio, arguments.transcript))
    except (ValueError, auricle.AuricleError) as error:
        sys.exit(f"error: {error}")
    table, path = csv.writer(sys.stdout, lineterminator="\n"), os.path.abspath(arguments.audio)
    table.writerow(["path", "start", "end", "word"])
    table.writerows([path, f"{start:.2f}", f"{end:.2f}", word] for word, start, end in timings)


if __name__ == "__main__":
    main()
