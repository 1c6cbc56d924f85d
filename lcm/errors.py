"""The one error that users are meant to read."""


class InputError(Exception):
    """Bad data or settings. The message names the file or setting and the cause; commands exit with status 2."""
