"""Which encoding a user's text is in."""

from collections.abc import Iterable
from itertools import islice

import chardet

# What editors and spreadsheets save.
WESTERN = ("utf-8", "utf-8-sig", "utf-16", "cp1252")


def encoding_of(lines: Iterable[bytes], among: tuple[str, ...] = WESTERN) -> str:
    # ASCII lines say nothing of the encoding, and may be most of a huge file.
    sample = b"".join(islice((line for line in lines if not line.isascii()), 200))
    return chardet.detect(sample, include_encodings=among, max_bytes=len(sample) + 1)["encoding"] or "utf-8"
