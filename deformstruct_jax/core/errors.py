"""The exception that the command line reports without a traceback."""


class InputError(Exception):
    """A file, directory or setting is invalid. The message names it and the cause."""
