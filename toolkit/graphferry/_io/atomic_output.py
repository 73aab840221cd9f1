"""Output files that appear together at the end, or not at all."""

from __future__ import annotations

import contextlib
import os
import signal
import stat
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import TracebackType
from typing import BinaryIO, Self

from graphferry._io.file_types import is_checkpoint
from graphferry.errors import OutputError

ENDING_SIGNALS = (signal.SIGTERM,) if sys.platform == "win32" else (signal.SIGTERM, signal.SIGHUP)
_LOCK_SECONDS = 10
_BUFFER = 1 << 16


class Staging:
    """Writes under temporary names beside the final ones, and renames them when its block succeeds."""

    def __init__(self, protected: Iterable[Path] = ()) -> None:
        self.main: Path | None = None
        """The file that owns all the others. If it is not among them, the first does."""
        self._protected = list(protected)
        self._temporaries: dict[Path, Path] = {}
        self._handles: list[BinaryIO] = []
        self._folders: list[Path] = []

    @property
    def paths(self) -> list[Path]:
        return list(self._temporaries)

    def create(self, path: Path) -> BinaryIO:
        """A new file, open for writing and reading, that will become `path`."""
        if path in self._temporaries:
            raise OutputError(f"{path} would be written twice; choose another name for the output")
        if path.exists():
            if not path.is_file():
                raise OutputError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}")
            if any(source.exists() and path.samefile(source) for source in self._protected):
                raise OutputError(f"{path} is part of the source; choose another name for the output")
        # Each thing is noted before it is made, so that an interruption between the two leaves nothing.
        self._temporaries[path] = _hidden(path, "part")
        for folder in reversed(path.parents):
            if not folder.exists():
                self._folders.append(folder)
                folder.mkdir(exist_ok=True)
        self._handles.append(self._temporaries[path].open("x+b", _BUFFER))
        with contextlib.suppress(OSError):  # There is no earlier file, or the file system has no modes.
            self._temporaries[path].chmod(stat.S_IMODE(path.stat().st_mode) & 0o777)
        return self._handles[-1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        with _signals_deferred():
            try:
                if error is None:
                    self._commit()
                    return
            except BaseException as failure:
                error = failure
            self._abandon()
        if isinstance(error, OSError):
            where = next(iter(self._temporaries), error.filename or "the output")
            raise OutputError(f"cannot write {where}: {error.strerror or error}") from error
        raise error

    def _commit(self) -> None:
        """Earlier files step aside before new ones arrive, so that old and new are never seen as a set."""
        for handle in self._handles:
            handle.close()
        files = dict(sorted(self._temporaries.items(), key=lambda entry: entry[0] != self.main))
        if not files:
            return
        main, *sides = files
        with _locked(main.parent):
            for side in sides:
                _check_owned(side, main, files[side])
            earlier = {path: _hidden(path, "earlier") for path in files if sides and os.path.lexists(path)}
            _rename_all([*earlier.items(), *((files[path], path) for path in reversed(files))])
        for path in earlier.values():
            with contextlib.suppress(OSError):
                path.unlink()

    def _abandon(self) -> None:
        for undo in (
            *(handle.close for handle in self._handles),
            *(temporary.unlink for temporary in self._temporaries.values()),
            *(folder.rmdir for folder in reversed(self._folders)),
        ):
            with contextlib.suppress(OSError):
                undo()


def _hidden(path: Path, role: str) -> Path:
    return path.parent / f".{path.name[:40]}.{os.urandom(6).hex()}.{role}"  # Cut, as names have a limit.


def _check_owned(side: Path, main: Path, replacement: Path) -> None:
    """Refuse to replace a side file that was not an earlier main file's, unless nothing would change."""
    if side.exists() and (not main.exists() or is_checkpoint(side)):
        import filecmp

        if not filecmp.cmp(side, replacement, shallow=False):
            why = "it is a checkpoint" if main.exists() else f"there is no earlier {main.name} that owns it"
            raise OutputError(
                f"{side} would be replaced, but {why}; choose another name or folder for the output, "
                f"or move {side.name} away"
            )


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Take turns with other conversions into a folder, where its file system has locks.

    They hold the lock for a few renames. So one that lasts is another program's, and is not waited for.
    """
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
                for _ in range(_LOCK_SECONDS * 100):
                    with contextlib.suppress(BlockingIOError):
                        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(0.01)
        yield


def _rename_all(moves: list[tuple[Path, Path]]) -> None:
    """Make all the moves, or take back those that were made."""
    with contextlib.ExitStack() as undo:
        for old, new in moves:
            old.replace(new)
            undo.callback(new.replace, old)
        undo.pop_all()


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    """Deliver Ctrl-C, SIGTERM and SIGHUP only after the block. No handler ever interrupts another thread."""
    caught: list[int] = []
    with contextlib.ExitStack() as stack:
        stack.callback(_deliver, caught)
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, *ENDING_SIGNALS:
                if (handler := signal.getsignal(number)) is not None:  # None: set from C, so not restorable.
                    stack.callback(signal.signal, number, handler)
                    signal.signal(number, lambda number, _: caught.append(number))
        yield


def _deliver(signals: list[int]) -> None:
    for number in signals:
        signal.raise_signal(number)
