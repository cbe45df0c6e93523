"""Collects errors and warnings about the data, so that one run reports all of them."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from deformstruct_jax.core.errors import InputError

logger = logging.getLogger(__name__)


class Diagnostics:
    """Errors, which would make the result wrong, and warnings, which would not.

    Messages are grouped by kind, such as "points out of range", and each group is truncated separately.
    """

    def __init__(self) -> None:
        self._errors: dict[str, dict[str, None]] = {}
        self._warnings: dict[str, dict[str, None]] = {}

    def add_error(self, kind: str, message: str) -> None:
        self._errors.setdefault(kind, {})[message] = None

    def add_warning(self, kind: str, message: str) -> None:
        self._warnings.setdefault(kind, {})[message] = None

    def discard_warnings(self, kind: str) -> None:
        self._warnings.pop(kind, None)

    @contextmanager
    def collect_errors(self, kind: str) -> Iterator[None]:
        """Record an `InputError` or `OSError` from the block as an error of `kind`, and suppress it."""
        try:
            yield
        except (InputError, OSError) as error:
            self.add_error(kind, str(error))

    @property
    def has_errors(self) -> bool:
        return bool(self._errors)

    def format_errors(self, limit: int | None = 5) -> list[str]:
        """Return at most `limit` errors of each kind, or all for None."""
        return _format_messages(self._errors, limit)

    def format_warnings(self, limit: int | None = 5) -> list[str]:
        """Return at most `limit` warnings of each kind, or all for None."""
        return _format_messages(self._warnings, limit)

    def raise_errors(self) -> None:
        """Log the warnings, then raise one `InputError` that lists the errors, if there are any."""
        for line in self.format_warnings():
            logger.warning("warning: %s", line)
        if errors := self.format_errors():
            raise InputError(
                errors[0] if len(errors) == 1 else "\n  ".join(["the data has errors:", *errors])
            )


def _format_messages(messages_by_kind: dict[str, dict[str, None]], limit: int | None) -> list[str]:
    lines = []
    for kind, messages in messages_by_kind.items():
        lines += list(messages)[:limit]
        if limit is not None and len(messages) > limit:
            lines.append(f"and {len(messages) - limit} more {kind}")
    return lines


def quote_text(text: str) -> str:
    """Quote `text` on one line for a message, shortened if it exceeds 120 characters."""
    return repr(text if len(text) <= 120 else f"{text[:40]}…{text[-70:]}")


def format_names(names: Iterable[str], limit: int = 10) -> str:
    """Quote the first `limit` of `names`, and count the rest."""
    all_names = list(names)
    text = ", ".join(map(quote_text, all_names[:limit])) or "none"
    return text if len(all_names) <= limit else f"{text} and {len(all_names) - limit} more"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or plural of `noun`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}{'es' if noun.endswith('s') else 's'}"
