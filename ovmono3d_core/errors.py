"""Errors whose message is written for the user, and is all that they need to see."""


class InputError(ValueError):
    """A setting, image, calibration or file cannot be used."""


class EngineError(RuntimeError):
    """A model cannot be had, built or run."""


class OutputError(OSError):
    """A file or folder cannot be written. Whatever was there before is unchanged."""
