"""Names what a file is when it is not the model that it was taken for."""

import re
import stat
from pathlib import Path

from graphferry.errors import InvalidModelError

_HEAD_BYTES = 1024
_EXPORT = "export the model to ONNX first"
_UNPACK = "unpack it first"
_CHECKPOINT = rb"PK\x03\x04|\x80\x02\x8a\x0a|GGUF|\x89HDF|.{4}\x00{4}\{\""

# What a failed download leaves in a file's place, whatever the format.
_STAND_INS = {
    rb"version https://(git-lfs|hawser)\.github\.com/spec/": (
        "a Git LFS pointer, not the file that it stands for; run `git lfs pull`, or download the file itself"
    ),
    rb"(\.\./)*(\.git)?/annex/objects/": "a git-annex pointer; run `git annex get`",
    rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body)\b": (
        "a web page (HTML); download the raw file, not the page that shows it"
    ),
}
# The first match counts.
_OTHER_FORMATS = {
    rb"PK\x03\x04.*(data\.pkl|constants\.pkl|/code/)": f"a PyTorch checkpoint (a zip archive); {_EXPORT}",
    rb"PK\x03\x04": f"a zip archive, such as a PyTorch checkpoint; {_UNPACK}, or {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a Python pickle, such as an old PyTorch checkpoint; {_EXPORT}",
    rb".{4}\x00{4}\{\s*\"": f"a safetensors file, which holds weights but no graph; {_EXPORT}",
    rb"GGUF": f"a GGUF file, which holds weights but no graph; {_EXPORT}",
    rb"\x89HDF\r\n": f"an HDF5 file, such as a Keras model; {_EXPORT}",
    rb".{4}TFL3": f"a TensorFlow Lite model; {_EXPORT}",
    rb".{4}ORTM": "a model in onnxruntime's own .ort format; use the .onnx file that it was made from",
    rb"\x93NUMPY": "a NumPy array, not a model",
    rb"\x1f\x8b|BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf": f"a compressed file; {_UNPACK}",
    rb".{257}ustar": f"a tar archive; {_UNPACK}",
    rb"(<\?xml[^>]*>)?\s*<net\b": "OpenVINO IR, which is read under a name that ends in .xml",
    rb"(\xef\xbb\xbf)?\s*<[?\w]": "XML, but not OpenVINO IR, whose root is <net>",
    rb"\x00+\Z": "all zeros where it starts, as an unfinished download is; download it again",
    rb"\s*\{\s*\"[\t\n\r -~]*\Z": "JSON text, such as a server's error or a configuration, not a model",
    rb"[ -~][\t\n\r -~]*\Z": "plain text, such as a server's error, not a model; download it again",
}


def read_head(path: Path) -> bytes:
    """The first bytes of a regular file. Anything else is refused unopened, since a pipe would block."""
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise InvalidModelError(f"{path} is a folder, not a file")
        if not stat.S_ISREG(mode):
            raise InvalidModelError(
                f"{path} is a pipe or a device, not a regular file; save it to disk first"
            )
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        if path.is_symlink():
            raise InvalidModelError(f"{path} links to {path.readlink()}, which does not exist") from None
        raise InvalidModelError(f"{path} does not exist") from None
    except OSError as error:
        raise InvalidModelError(f"{path} cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise InvalidModelError(f"{str(path)!r} is not a valid path") from error


def is_checkpoint(path: Path) -> bool:
    """Whether a file holds a framework's weights, by signatures too long for raw numbers to match."""
    with path.open("rb") as file:
        return bool(re.match(_CHECKPOINT, file.read(16), re.DOTALL))


def refuse_stand_in(path: Path, head: bytes) -> None:
    """Raise if the file is a pointer or a web page in place of the real one."""
    _refuse(path, head, _STAND_INS)


def refuse_other_format(path: Path, head: bytes) -> None:
    """Raise if the file is of a well-known sort. This is for files that no frontend recognises."""
    _refuse(path, head, _OTHER_FORMATS)


def _refuse(path: Path, head: bytes, sorts: dict[bytes, str]) -> None:
    for pattern, sort in sorts.items():
        if re.match(pattern, head, re.DOTALL):
            raise InvalidModelError(f"{path} is {sort}")
