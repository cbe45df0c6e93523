"""Decoding and normalizing text from users' files, and escaping it for spreadsheets."""

import codecs
import io
import re
import unicodedata
from pathlib import Path

from deformstruct_jax.core import limits
from deformstruct_jax.core.diagnostics import Diagnostics, quote_text
from deformstruct_jax.core.errors import InputError

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\ufffe\uffff]")
_FORMULA_PREFIX = re.compile(r"'*[=+\-@\t\r]")
_NON_ASCII = re.compile(r"[^\x00-\x7f]\w{0,20}")
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
"""Other code pages are excluded: a file with one non-ASCII character is too short to distinguish them."""


def check_file_size(path: Path, max_bytes: int) -> None:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if (size := path.stat().st_size) > max_bytes:
        raise InputError(f"{path} is {size / 2**20:,.0f} MiB; the limit is {max_bytes // 2**20} MiB")


def detect_encoding(data: bytes) -> str:
    import chardet

    # The line breaks keep a final cp1252 letter from looking like a truncated UTF-8 sequence.
    detection = chardet.detect(data + b"\n\n", max_bytes=len(data) + 2, include_encodings=_ENCODINGS)
    return detection["encoding"] or "utf-8"


def read_text(
    path: Path, max_bytes: int = limits.ANNOTATION_BYTES, diagnostics: Diagnostics | None = None
) -> str:
    """Return the decoded content of `path`, with universal newlines.

    Any legacy code page decodes as Windows-1252, so `diagnostics` receives a sample for the user to verify.
    """
    check_file_size(path, max_bytes)
    data = path.read_bytes()
    try:
        stream = io.TextIOWrapper(io.BytesIO(data), detect_encoding(data))
        text = stream.read()
    except UnicodeError:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8") from None
    if (
        diagnostics
        and codecs.lookup(stream.encoding).name == "cp1252"
        and (sample := _NON_ASCII.search(text))
    ):
        message = f"{path} is read as Windows-1252; if {quote_text(sample[0])} is garbled, save it as UTF-8"
        diagnostics.add_warning("files in Windows-1252", message)
    return text


def normalize_text(text: str) -> str:
    """Return `text` in Unicode form NFC, without surrounding whitespace."""
    return unicodedata.normalize("NFC", text).strip()


def normalize_label(text: str) -> str:
    """Return `text` as one line, with single spaces and no control characters."""
    return " ".join(_CONTROL_CHARACTERS.sub(" ", normalize_text(text)).split())


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if _FORMULA_PREFIX.match(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA_PREFIX.match(text) else text
