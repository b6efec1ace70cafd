"""What kind of file this is, by its first bytes."""

import codecs
from pathlib import Path
from typing import Literal

Kind = Literal["pickle", "hdf5", "parquet", "npy", "xlsx", "jsonl", "delimited"]

_SIGNATURES: dict[bytes, Kind] = {
    b"\x80": "pickle",
    b"(dp": "pickle",  # protocol 0, the default of Python 2
    b"(lp": "pickle",
    b"\x89HDF": "hdf5",
    b"PAR1": "parquet",
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "xlsx",
}
_WRONG_FILES = {
    (b"version https://git-lfs",): "is a Git LFS pointer, not the data. Run `git lfs pull` in its repository",
    (b"<!doctype html", b"<html", b"<head", b"<?xml"): (
        "is a web page, not data: the download was probably stopped by a sign-in, quota or virus-scan page. "
        "Download it again in a browser"
    ),
    (b"\xd0\xcf\x11\xe0",): "is an .xls workbook, or one with a password. Save it as a plain .xlsx or CSV",
    (b"\x1f\x8b", b"\xfd7zxz", b"\x28\xb5\x2f\xfd"): "is compressed. Unpack it first",
    (b"@relation",): "is an ARFF file. Have openSMILE write CSV, with -csvoutput or -lldcsvoutput",
}


def file_kind(path: Path) -> Kind:
    """The file's kind, or an error that says what it is instead and what to do."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file. Save the data to a file and pass that.")
    with path.open("rb") as file:
        head = file.read(1024)
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            return kind

    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        head = head.decode("utf-16", "replace").encode()
    text = head.removeprefix(codecs.BOM_UTF8).lstrip().lower()
    if not text and path.stat().st_size < 1024:
        raise ValueError(f"{path} is empty. Download or export it again.")
    for starts, problem in _WRONG_FILES.items():
        if text.startswith(starts):
            raise ValueError(f"{path} {problem}.")
    if b"\0" in head:
        raise ValueError(
            f"{path} has NUL bytes and is no pickle, .csd or Parquet file. If it should be data, "
            "download or export it again; for a video or a recording, extract its features first."
        )
    return "jsonl" if text.startswith((b"{", b"[{", b"[\n", b"[\r")) else "delimited"
