"""Errors that bad input causes. Each message is one line: the cause, then the remedy."""


class MclError(Exception):
    """Base class of every error that bad input causes."""


class MapError(MclError):
    """A map is missing, malformed or larger than the size limits."""


class RecordingError(MclError):
    """A bag, log or reference file is missing, malformed or ambiguous."""


class MessageError(MclError):
    """One message is invalid. Later messages of the same stream can still be processed."""


class ParameterError(MclError):
    """A parameter is unknown, or its value is not allowed."""


class OutputError(MclError):
    """A result cannot be written, or would overwrite an existing file."""
