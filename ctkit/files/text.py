"""Bytes that a person saved, as text."""

_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]


def decoded(content: bytes) -> tuple[str, str] | None:
    """The text and its encoding, or None if it is no text."""
    from charset_normalizer import from_bytes

    # Left to choose freely, it takes short UTF-8 tables for Big5 or Johab.
    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=100, enable_fallback=False)
    reading = min(readings, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    return None if reading is None or "\0" in (text := str(reading)) else (text, reading.encoding)
