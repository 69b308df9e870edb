"""The error that a user can act on."""


class InputError(Exception):
    """Bad input or settings. The message names the cause and what to do about it."""
