"""`padding="sketch"`: nearly the features of Whisper's full padding, from a few of its rows."""
