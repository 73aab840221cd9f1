"""For frontends: the files that a model names, kept to the model's own folder."""

import os
from pathlib import Path, PureWindowsPath

from graphferry._io.file_types import read_head, refuse_stand_in
from graphferry.errors import InvalidModelError
from graphferry.graph import FileRange, SourceFile

__all__ = ["SideFiles"]


class SideFiles:
    """The side files of one model, given as the path of its file or of its folder.

    A name comes from the model, so it is not trusted: one that is absolute, has `..` in it, or is a link
    that leaves the folder is refused. Otherwise a downloaded model could copy a private file into the
    output. If the model is itself a link, as in a hub's cache, links may also lead to the files that lie
    directly beside its target.
    """

    def __init__(self, model: str | os.PathLike[str]) -> None:
        self._model = Path(model).absolute()
        self._folder = self._model if self._model.is_dir() else self._model.parent
        self._files: dict[str, SourceFile] = {}

    @property
    def paths(self) -> list[Path]:
        """The files located so far, for `Model.source_files`."""
        return [file.path for file in self._files.values()]

    def locate(self, name: str, offset: int = 0, size: int | None = None) -> FileRange:
        """`size` bytes of the named file, or all that follow `offset`. They are not read."""
        if name not in self._files:
            self._files[name] = self._open(name)
        file = self._files[name]
        if offset < 0 or (size or 0) < 0:
            raise InvalidModelError(f"its place in the side file {file.path} is negative")
        end = max(offset, file.size) if size is None else offset + size
        if end > file.size:
            raise InvalidModelError(
                f"the side file {file.path} is too short: it has {file.size} bytes, "
                f"but the data runs to byte {end}; download it again"
            )
        return FileRange(file, offset, end - offset)

    def _open(self, name: str) -> SourceFile:
        spelling = PureWindowsPath(name)  # It knows both separators, and drives.
        if spelling.anchor or ".." in spelling.parts:
            raise InvalidModelError(
                f"the side file {name!r} lies outside the model's folder, so it is not read; "
                "if you trust it, save the model again with its data beside it"
            )
        path = self._folder / name
        try:
            target = Path(os.path.realpath(path))
        except (OSError, ValueError):
            raise InvalidModelError(f"the side file's name {name!r} is not a valid path") from None
        if not self._is_near(target):
            raise InvalidModelError(
                f"the side file {path} links to {target}, outside the model's folder; "
                "if you trust it, copy it into the folder"
            )
        if not os.path.lexists(target):
            raise InvalidModelError(f"the side file {path} is missing; it must lie beside the model")
        refuse_stand_in(path, read_head(path))
        return SourceFile(path)

    def _is_near(self, target: Path) -> bool:
        if target.is_relative_to(os.path.realpath(self._folder)):
            return True
        return self._model != self._folder and target.parent == Path(os.path.realpath(self._model)).parent
