"""Fine-tunes Hugging Face models, and knows every byte that a run will take before it starts.

    with heft.Run(model="HuggingFaceTB/SmolLM2-135M-Instruct", data="chats.jsonl", out="tuned") as run:
        for step in run.steps():
            print(step, run["loss"])

This is heft.h, for Python. See python.md, in heft's manual.
"""

from typing import TYPE_CHECKING

from heft._errors import Error, NoFitError, RunWarning, UsageError
from heft._library import library
from heft._run import Option, Run

__all__ = ["Error", "NoFitError", "Option", "Run", "RunWarning", "UsageError"]
__version__: str

if not TYPE_CHECKING:  # a checker would take any misspelt name for a string

    def __getattr__(name: str) -> str:
        """The version is the library's, which the `heft` command should not have to load."""
        if name == "__version__":
            return str(library().heft_version().decode())
        raise AttributeError(f"module 'heft' has no attribute {name!r}")
