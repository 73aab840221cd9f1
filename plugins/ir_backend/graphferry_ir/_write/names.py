"""Names as IR can hold them."""

import re

_NOT_XML = "[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"


def xml_text(text: str) -> str:
    """Text with the characters that XML cannot hold written as %XX."""
    return text if text.isprintable() else re.sub(_NOT_XML, lambda match: f"%{ord(match[0]):02X}", text)


def tensor_name(name: str) -> str:
    """A trailing backslash would escape the comma after it, and crashes some releases."""
    return xml_text(name[:-1] + "%5C" if name.endswith("\\") else name)


def in_list(name: str) -> str:
    """Escape a name for a list between commas."""
    return name.replace(",", "\\,")
