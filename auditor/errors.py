"""The errors that users are meant to see."""


class InputError(Exception):
    """Wrong usage or unreadable input. The message is one line that names the cause."""

    exit_code = 2


class NoAudit(InputError):
    """The request was sound, and there is nothing to answer it with."""

    exit_code = 3
