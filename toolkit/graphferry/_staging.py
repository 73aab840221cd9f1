"""Output files that appear together at the end, or not at all."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import BinaryIO, Self

from graphferry.errors import OutputError


class Staging:
    """Writes under temporary names beside the final ones, and renames them when its block succeeds."""

    def __init__(self, protected: Iterable[Path] = ()) -> None:
        self._protected = list(protected)
        self._files: dict[Path, tuple[Path, BinaryIO]] = {}
        self._folders: list[Path] = []

    @property
    def paths(self) -> list[Path]:
        return list(self._files)

    def create(self, path: Path) -> BinaryIO:
        """A new file, open for writing and reading, that will become `path`."""
        if path in self._files:
            raise OutputError(f"{path} would be written twice; choose another name for the output")
        if path.is_dir():
            raise OutputError(f"{path} is a folder")
        if path.exists() and any(source.exists() and path.samefile(source) for source in self._protected):
            raise OutputError(f"{path} is part of the source; choose another name for the output")
        for folder in reversed(path.parents):
            if not folder.exists():
                folder.mkdir(exist_ok=True)
                self._folders.append(folder)
        temporary = path.with_name(f".{os.urandom(6).hex()}.part")
        self._files[path] = temporary, temporary.open("x+b")
        return self._files[path][1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            if error is None:
                self._commit()
                return
        except BaseException as failure:
            error = failure
        self._abandon()
        if isinstance(error, OSError):
            where = next(iter(self._files), error.filename)
            raise OutputError(f"cannot write {where}: {error.strerror}") from error
        raise error

    def _commit(self) -> None:
        for _, file in self._files.values():
            file.close()
        for path, (temporary, _) in reversed(self._files.items()):
            temporary.replace(path)

    def _abandon(self) -> None:
        for temporary, file in self._files.values():
            with contextlib.suppress(OSError):
                file.close()
            temporary.unlink(missing_ok=True)
        for folder in reversed(self._folders):
            with contextlib.suppress(OSError):
                folder.rmdir()
