"""A fresh virtual environment, into which tests install plugins."""

import os
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

_OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"]


class Environment:
    """It sees the packages of the running one, so nothing is downloaded."""

    def __init__(self, home):
        venv.create(home, symlinks=os.name != "nt")
        paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
        lines = [f"import site; site.addsitedir({folder!r})\n" for folder in site.getsitepackages()]
        Path(paths["purelib"], "outer.pth").write_text("".join(lines))
        self._python = Path(paths["scripts"], Path(sys.executable).name)

    def run(self, program, *arguments, cwd=None):
        """Run `python`, or a program that is a module. Returns the exit status and all that it printed."""
        module = [] if program == "python" else ["-m", program]
        flags = _OFFLINE if (program, *arguments[:1]) == ("pip", "install") else []
        command = [self._python, "-u", *module, *arguments, *flags]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, cwd=cwd)
        return done.returncode, done.stdout
