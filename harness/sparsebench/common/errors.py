"""The two failures that are not bugs."""


class InputError(Exception):
    """The user's input is at fault. The message says what is wrong and what to do next."""


class Unsupported(Exception):
    """An engine cannot compute this case exactly. The message gives the reason."""
