"""The failures that are not bugs."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sparsebench.common.records import Status


class InputError(Exception):
    """The user's input is at fault. The message says what is wrong and what to do next."""


class Unsupported(Exception):
    """An engine cannot compute this case exactly. The message gives the reason."""


class EngineFailed(Exception):
    """An engine, its process or its environment has failed. That is a result, with a status."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status, self.reason = status, reason


class Unavailable(EngineFailed):
    """The engine cannot be set up on this host. The message says what would mend that."""

    def __init__(self, reason: str) -> None:
        super().__init__("unavailable", reason)
