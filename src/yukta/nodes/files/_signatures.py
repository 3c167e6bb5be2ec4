"""Files that are not text in any encoding, known by their first bytes."""

import os
from pathlib import Path

from yukta.model import BadInput

_UNPACK = "unpack it first"
_EXPORT = "save it as CSV first"
_NO_WAY = "FILE_READ reads only text"
_ZIP = b"PK\x03\x04"
_KINDS = {
    b"\x1f\x8b\x08": ("compressed with gzip", _UNPACK),
    b"\x28\xb5\x2f\xfd": ("compressed with Zstandard", _UNPACK),
    b"\xfd7zXZ\x00": ("compressed with xz", _UNPACK),
    b"BZh91AY&SY": ("compressed with bzip2", _UNPACK),
    _ZIP: ("a ZIP archive", _UNPACK),
    b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1": ("an Office file, such as an .xls workbook", _EXPORT),
    b"PAR1\x15": ("a Parquet file", _EXPORT),
    b"SQLite format 3\x00": ("a SQLite database", "read it with SQL_QUERY"),
    b"%PDF-": ("a PDF document", _NO_WAY),
    b"\x89PNG\r\n\x1a\n": ("a PNG image", _NO_WAY),
    b"\xff\xd8\xff": ("a JPEG image", _NO_WAY),
}
_ZIP_BY_SUFFIX = {
    ".xlsx": ("an Excel workbook", _EXPORT),
    ".xlsm": ("an Excel workbook", _EXPORT),
    ".ods": ("an OpenDocument spreadsheet", _EXPORT),
    ".docx": ("a Word document", _NO_WAY),
}


def refuse_binary(path: Path, descriptor: int) -> None:
    """Before decoding, since an encoding such as latin-1 makes text of any bytes."""
    head = os.pread(descriptor, max(map(len, _KINDS)), 0)
    for signature in filter(head.startswith, _KINDS):
        by_suffix = _ZIP_BY_SUFFIX if signature == _ZIP else {}
        kind, advice = by_suffix.get(path.suffix.lower(), _KINDS[signature])
        raise BadInput(f"{path} is not text: it is {kind}; {advice}")
