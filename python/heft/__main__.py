"""The `heft` command. Python makes way for the program, so signals, ranks and measured memory are its own."""

import os
import signal
import sys
from typing import NoReturn

from heft._library import native_file


def main() -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    program = native_file("heft")
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
