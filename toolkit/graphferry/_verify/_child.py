"""Keeps a runtime in a process of its own, so that its crash is an error like any other."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from typing import IO, Any

from graphferry._support.plugin_errors import blaming
from graphferry.errors import GraphferryError, InvalidModelError
from graphferry.plugin import Session

# Unlike multiprocessing, this neither forks a process with threads nor runs the caller's script again.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Crash(InvalidModelError):
    """The child process ended in the middle of a call."""


class Child:
    """Calls the methods of a session in a child process. After a crash, the next call starts another."""

    def __init__(self, session: Session, plugin: str) -> None:
        self._session, self._plugin = session, plugin
        self._resources = contextlib.ExitStack()
        self._running: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None

    def call(self, method: str, *arguments: object) -> Any:
        messages: list[object] = [] if self._running else [(self._session, self._plugin)]
        process, log = self._running = self._running or self._start()
        assert process.stdin
        assert process.stdout
        try:
            for message in *messages, (method, arguments):
                _send(message, process.stdin)
            result = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            problem = _ending(process.returncode, log)
            self.close()
            raise Crash(problem) from None
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        self._running = None
        with contextlib.suppress(OSError):  # What is left unsent cannot be flushed.
            self._resources.close()

    def _start(self) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command = [sys.executable, "-c", _PROGRAM, *map(str, sys.path)]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        self._resources.enter_context(process)
        self._resources.callback(process.kill)
        return process, log


def _ending(status: int | None, log: IO[bytes]) -> str:
    """How a process ended, with the last line that it wrote."""
    log.seek(0)
    words = log.read().decode(errors="replace").strip().rpartition("\n")[2][:300]
    how = f"signal {-status}, {signal.strsignal(-status)}" if status and status < 0 else f"status {status}"
    return f"its process crashed ({how})" + (f": {words}" if words else "")


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def serve() -> None:
    """Answer the parent's calls until it has gone."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a runtime prints must not get among the answers.
    session, plugin = pickle.load(sys.stdin.buffer)
    while True:
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            with blaming(plugin, "its session"):
                _send(getattr(session, method)(*arguments), answers)
        except (GraphferryError, MemoryError) as error:
            _send(error, answers)
