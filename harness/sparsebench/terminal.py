"""Progress, warnings and errors. They go to standard error, so that standard output can be piped."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from sparsebench.common.errors import InputError

BAD_USAGE, INTERRUPTED = 2, 130


def plain(text: str) -> str:
    """Without the control characters by which a name or an engine's log could drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def say(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    say(f"warning: {text}")


@contextmanager
def clear_errors() -> Iterator[None]:
    """End the program with one message, and no traceback, on whatever is not a bug."""
    try:
        yield
    except BrokenPipeError:
        raise SystemExit(1) from None
    except (InputError, OSError) as error:
        say(f"error: {error}")
        raise SystemExit(BAD_USAGE) from None
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None
