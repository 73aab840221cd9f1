"""Names as IR can hold them."""

import re
from collections.abc import Iterable

_NOT_XML = "[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"


def xml_text(text: str) -> str:
    """Text with the characters that XML cannot hold written as %XX."""
    return text if text.isprintable() else re.sub(_NOT_XML, lambda match: f"%{ord(match[0]):02X}", text)


def tensor_name(name: str) -> str:
    """A trailing backslash would escape the comma after it, and crashes some releases."""
    return xml_text(name[:-1] + "%5C" if name.endswith("\\") else name)


def name_list(names: Iterable[str]) -> str:
    return ",".join([name.replace(",", "\\,") for name in names])


class UniqueNames:
    """Hands out each name once, with a number added to repeats."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._counts:
            self._counts[wanted] += 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._counts[name] = 0
        return name
