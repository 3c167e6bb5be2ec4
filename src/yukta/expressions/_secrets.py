"""Secrets: reading them, and hiding them again in whatever comes back."""

import os
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from html.entities import codepoint2name
from pathlib import Path
from typing import Any

from yukta.model import NUMBER_TYPES, BadInput, Json, encode_json

from ._regex import build_regex

MASK = "******"
# Masking a shorter value, such as "1" or the stand-in key "ollama", would mangle ordinary text.
SHORTEST_CREDENTIAL = 8

_PREFIX = "YUKTA_SECRET_"
_SHORTEST_BASE64 = 6  # Shorter fragments turn up by chance.
_SHORTEST_LINE = 16
_OTHER_SPELLINGS = {
    " ": r"\+",
    "'": "&apos;",
    "+": "-",  # URL-safe base64.
    "/": "_",
    **{char: rf"\\+{letter}" for char, letter in zip("\b\f\n\r\t", "bfnrt", strict=True)},
}


class Secrets:
    """The credentials that a node, or a run, has used. True once there is something to mask."""

    _forms: frozenset["_Form"] = frozenset()

    def __bool__(self) -> bool:
        return bool(self._forms)

    def reveal(self, name: str) -> str:
        """The secret, which is masked from now on."""
        self.remember(value := read_secret(name))
        return value

    def remember(self, value: str) -> None:
        """Mask a credential that did not come from `reveal`."""
        self._forms |= _forms_of(value)

    def mask(self, value: Json) -> Json:
        """The value with no secret in any string, key or number. The original is not changed."""
        if not self._forms:
            return value
        try:
            written = encode_json(value).decode()
        except (TypeError, ValueError):
            return self._mask_parts(value)
        suspect = any(form.anchor in written for form in self._forms)
        return self._mask_parts(value) if suspect else value

    def mask_text(self, text: str) -> str:
        suspects = [form for form in self._forms if form.anchor in text]
        if not suspects:
            return text
        data = text.encode(errors="surrogatepass")
        # All are found before any is replaced, or one secret could break up another it overlaps.
        spans = sorted(match.span() for form in suspects for match in form.regex.finditer(data))
        kept, position = [], 0
        for start, end in spans:
            if start >= position:
                kept.append(data[position:start])
            position = max(position, end)
        return MASK.encode().join([*kept, data[position:]]).decode(errors="surrogatepass")

    def _mask_parts(self, value: Json) -> Json:
        if isinstance(value, str):
            return self.mask_text(value)
        if isinstance(value, dict):
            return {self._mask_parts(key): self._mask_parts(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._mask_parts, value))
        if type(value) in NUMBER_TYPES and self.mask_text(str(value)) == MASK:
            return MASK
        return value


def read_secret(name: str) -> str:
    """The credential or variable `YUKTA_SECRET_<NAME>`."""
    variable = _as_variable(_PREFIX + name)
    value = load_credentials().get(variable, read_environment(variable))
    if value is None:
        raise BadInput(f"The secret '{name}' is not set; give it in the variable {variable}")
    return value


def load_credentials() -> Mapping[str, str]:
    """The secrets that systemd hands over as files. Only the first call reads the disk."""
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    return _credentials_in(Path(folder)) if folder else {}


@lru_cache(maxsize=1)
def _credentials_in(folder: Path) -> dict[str, str]:
    """Files without the prefix, such as the settings or a TLS key, are not for workflows."""
    found = {}
    for file in folder.iterdir():
        if (variable := _as_variable(file.name)).startswith(_PREFIX):
            try:
                found[variable] = file.read_text(encoding="utf-8-sig").removesuffix("\n")
            except UnicodeDecodeError:
                raise BadInput(f"The credential {file} is not UTF-8 text") from None
    return found


def _as_variable(name: str) -> str:
    return re.sub(r"[^A-Z0-9]", "_", name.upper())


def read_environment(variable: str) -> str | None:
    value = os.environ.get(variable)
    try:
        (value or "").encode()
    except UnicodeEncodeError:
        raise BadInput(f"The variable {variable} is not UTF-8 text") from None
    return value


class _Form:
    """One text that gives a secret away, however each of its characters is escaped.

    Encoders differ in what they escape, but all leave letters and digits alone. So the longest run
    of those is an anchor: where it is absent, which is nearly everywhere, no regex is needed.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self.anchor: str = max(re.findall(r"[A-Za-z0-9]+", text), key=len, default="")

    @cached_property
    def regex(self) -> Any:
        pattern = "".join(map(_spellings, self._text))
        return build_regex(pattern, longest_match=True, max_mem=64 << 20)


@lru_cache(maxsize=256)
def _forms_of(secret: str) -> frozenset[_Form]:
    # A header loses the space around a value, and a log takes a key file line by line.
    whole = {secret, secret.strip()} - {""}
    lines = {line for line in map(str.strip, secret.splitlines()) if len(line) >= _SHORTEST_LINE}
    encoded = {form for text in whole for form in _base64_forms(text.encode(errors="replace"))}
    return frozenset(map(_Form, whole | lines | encoded))


def _base64_forms(secret: bytes) -> Iterator[str]:
    """The secret encoded alone, and the digits it decides at each alignment within other data."""
    yield b64encode(secret).decode()
    for offset in range(3):
        digits = b64encode(bytes(offset) + secret).decode()
        fragment = digits[(8 * offset + 5) // 6 : 8 * (offset + len(secret)) // 6]
        if len(fragment) >= _SHORTEST_BASE64:
            yield fragment


def _spellings(char: str) -> str:
    """A pattern for one character: as it is, or escaped for a URL, JSON, Python or HTML."""
    if char.isascii() and char.isalnum():
        return char
    code = ord(char)
    utf8 = char.encode(errors="replace").hex(" ").split()
    utf16 = char.encode("utf-16-be", errors="replace").hex(" ", 2).split()
    escapes = [
        "".join(f"%(?:25)*{byte}" for byte in utf8),
        "".join(rf"\\+x{byte}" for byte in utf8),
        "".join(rf"\\+u{unit}" for unit in utf16),
        rf"\\+[xu]0*{code:x}",
        f"&#0*{code};|&#x0*{code:x};",
    ]
    if code in codepoint2name:
        escapes.append(f"&{codepoint2name[code]};")
    if char in _OTHER_SPELLINGS:
        escapes.append(_OTHER_SPELLINGS[char])
    return rf"(?:\\*\x{{{code:x}}}|(?i:{'|'.join(escapes)}))"
