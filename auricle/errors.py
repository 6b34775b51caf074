"""What Auricle raises for bad data. A bad argument raises ValueError or TypeError."""


class AuricleError(Exception):
    """The base of Auricle's errors."""


class AudioError(AuricleError):
    """Audio that cannot be read or used."""


class ModelError(AuricleError):
    """A model that cannot be found, read, converted or written."""


class DeviceError(AuricleError):
    """A device that is absent, out of memory or unable to run the model."""


class OutOfMemory(DeviceError):
    """A smaller batch may still fit."""


class CorpusError(AuricleError):
    """A job over many files that cannot start or go on: its inputs, its output or its settings."""


class AuricleWarning(UserWarning):
    """Something that did not stop the work, but may make its result a surprise."""
