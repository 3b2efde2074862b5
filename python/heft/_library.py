"""heft.h's declarations, for ctypes."""

from __future__ import annotations

import functools
import os
import sys
from ctypes import CDLL, CFUNCTYPE, c_char_p, c_double, c_int, c_int64, c_void_p
from typing import Any

NoteCallback = CFUNCTYPE(None, c_void_p, c_char_p)
ProgressCallback = CFUNCTYPE(None, c_void_p, c_char_p, c_int64, c_int64)

# Each function's result, and then its arguments.
PROTOTYPES: dict[str, list[Any]] = {
    "heft_version": [c_char_p],
    "heft_create": [c_void_p],
    "heft_destroy": [None, c_void_p],
    "heft_message": [c_char_p, c_void_p],
    "heft_on_note": [None, c_void_p, NoteCallback, c_void_p],
    "heft_on_warning": [None, c_void_p, NoteCallback, c_void_p],
    "heft_on_progress": [None, c_void_p, ProgressCallback, c_void_p],
    "heft_set": [c_int, c_void_p, c_char_p, c_char_p],
    "heft_set_number": [c_int, c_void_p, c_char_p, c_double],
    "heft_add": [c_int, c_void_p, c_char_p, c_char_p],
    "heft_plan": [c_int, c_void_p],
    "heft_start": [c_int, c_void_p],
    "heft_steps_left": [c_int64, c_void_p],
    "heft_step": [c_int, c_void_p],
    "heft_evaluate": [c_int, c_void_p],
    "heft_checkpoint": [c_int, c_void_p],
    "heft_save": [c_int, c_void_p],
    "heft_report": [c_int, c_void_p, c_char_p],
    "heft_number": [c_double, c_void_p, c_char_p],
    "heft_text": [c_char_p, c_void_p, c_char_p],
}


def native_file(name: str) -> str:
    """The path of something that CMake built. An editable install keeps those apart from the source."""
    for folder in sys.modules["heft"].__path__:
        path = os.path.join(folder, "native", name)
        if os.path.exists(path):
            return path
    raise ImportError(f"this is heft's source, with no {name} built; install it with pip")


@functools.cache
def library() -> CDLL:
    opened = CDLL(native_file("libheft.so"))
    for name, (result, *arguments) in PROTOTYPES.items():
        function = getattr(opened, name)
        function.restype, function.argtypes = result, arguments
    return opened
