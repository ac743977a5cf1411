"""The wheel's commands. The programs themselves lie inside the package, where they can find the library."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _execute(name: str) -> NoReturn:
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, from which the program would inherit that
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("bin") / name, [name, *sys.argv[1:]])


def irdump() -> NoReturn:
    _execute("irdump")


def kiln_run() -> NoReturn:
    _execute("kiln-run")
