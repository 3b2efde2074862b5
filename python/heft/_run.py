from __future__ import annotations

import atexit
import contextlib
import html
import json
import math
import numbers
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Union

from heft._errors import Error, UsageError
from heft._handle import Handle, note

Value = Union[str, float, "os.PathLike[str]"]
Option = Union[Value, Sequence[Value], None]


def as_typed(name: str, value: object) -> bytes:
    """As on the command line."""
    if isinstance(value, numbers.Real):
        value = str(value).lower()
    if not isinstance(value, (str, os.PathLike)):
        raise TypeError(f"{name} takes a text, a number or a path, not a {type(value).__name__}")
    if b"\0" in os.fsencode(value):
        raise UsageError(f"{name} holds a null character")
    return os.fsencode(value)


class Run:
    """One fine-tune, or the plan of one. It takes the options of `heft train` and `heft plan` as keywords.

    Leaving a `with` block saves the result, or after an exception a checkpoint, and frees the memory.
    """

    def __init__(self, **options: Option) -> None:
        self._handle = Handle()
        self._saved = False
        self._has_new_steps = False  # since the last checkpoint() or save()
        weakref.finalize(self, self._handle.close, wait=False).atexit = False
        _runs.add(self)
        self.set(**options)

    def set(self, **options: Option) -> Run:
        """Changes options, before the start. None restores the default."""
        for keyword, value in options.items():
            name = as_typed(keyword, keyword.replace("_", "-"))
            if value is None:
                self._handle.do("set", name, None)
            elif isinstance(value, float) and value.is_integer():
                self._handle.do("set_number", name, value)
            elif isinstance(value, Sequence) and not isinstance(value, (str, bytes)):
                self._set_several(name, [as_typed(keyword, item) for item in value])
            else:
                self._handle.do("set", name, as_typed(keyword, value))
        return self

    def _set_several(self, name: bytes, values: list[bytes]) -> None:
        """An option takes several paths, or else one list with commas."""
        self._handle.do("set", name, None)
        if values and self._handle.call("add", name, values[0])[0] == 0:
            for value in values[1:]:
                self._handle.do("add", name, value)
        else:
            self._handle.do("set", name, b",".join(values))

    def plan(self) -> Run:
        """Plans the memory, with no weights. It needs only `model`, and succeeds even if it would not fit."""
        self._handle.do("plan")
        return self

    def start(self) -> Run:
        """Reads the data, takes the memory, loads the weights, and resumes if the options say so.

        One run trains at a time, so this closes any other that has started, after saving its checkpoint.
        """
        for other in list(_runs):  # a notebook keeps runs that its user can no longer reach
            if other is not self and not other._saved and other._value("step") is not None:
                note("closing the run that was started earlier")
                other._abandon()
        self._handle.do("start")
        return self

    @property
    def steps_left(self) -> int:
        """0 before the start."""
        return int(self._handle.call("steps_left")[0])

    def step(self) -> int:
        """Takes one step, with any evaluation and checkpoint that are due after it. Returns its number."""
        self._has_new_steps = True
        self._handle.do("step")
        return int(self["step"])

    def steps(self) -> Iterator[int]:
        """Starts if need be, and takes the steps that are left, yielding the number of each."""
        if "step" not in self:
            self.start()
        while self.steps_left > 0:
            yield self.step()

    def evaluate(self) -> float:
        """The held-out loss, now. It changes nothing that is trained, and never chooses the best step."""
        self._handle.do("evaluate")
        return float(self._handle.call("number", b"eval_loss")[0])

    def checkpoint(self) -> None:
        """Saves a checkpoint in `out`, from which a later run can resume. This one goes on."""
        self._handle.do("checkpoint")
        self._has_new_steps = False

    def save(self) -> Run:
        """Writes the result to `out`, even if steps are left, and ends the run. Its values stay readable."""
        self._handle.do("save")
        self._saved, self._has_new_steps = True, False
        return self

    def close(self) -> None:
        """Frees the memory. What was not saved is lost."""
        self._has_new_steps = False
        self._handle.close(wait=True)

    def values(self) -> dict[str, Any]:
        """All that the run knows so far, as in the JSON of `heft train`."""
        text, message = self._handle.call("text", b"")
        if text is None:
            raise UsageError(message)
        return dict(json.loads(text))

    def __getitem__(self, name: str) -> Any:
        """One of the values, with dots between the levels: "loss", "memory.predicted"."""
        text, message = self._handle.call("text", name.encode())
        if text is None:
            raise KeyError(message)
        if not math.isnan(self._handle.call("number", name.encode())[0]):
            return json.loads(text)
        value: Any = self.values()  # heft_text() does not tell a string from JSON
        for key in name.split(".") if name else ():
            value = value[key]
        return value

    def __contains__(self, name: str) -> bool:
        return self._handle.call("text", name.encode())[0] is not None

    def report(self) -> str:
        """The page of report.html: on the plan, the steps so far, or the result."""
        with tempfile.TemporaryDirectory(prefix="heft-") as folder:
            path = os.path.join(folder, "report.html")
            self._handle.do("report", os.fsencode(path))
            with open(path, encoding="utf-8") as page:
                return page.read()

    def _repr_html_(self) -> str | None:
        """A frame keeps the page's styles from the notebook's. None lets the notebook show plain text."""
        try:
            page = self.report()
        except Error:
            return None
        # Without a base of its own, a link within the page would load the notebook into the frame.
        page = page.replace("<head>", "<head><base href='about:srcdoc'/>", 1)
        style = "width: 100%; height: 48rem; border: 0; resize: vertical"
        return f'<iframe title="report" sandbox style="{style}" srcdoc="{html.escape(page)}"></iframe>'

    def __enter__(self) -> Run:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None and not self._saved and self._value("step"):
                self.save()
        finally:
            if not self._saved:
                self._abandon()

    def _value(self, name: str) -> Any:
        try:
            return self[name]
        except (KeyError, UsageError):  # it has none yet, or is closed
            return None

    def _abandon(self) -> None:
        """Keeps the steps that were taken, as a stopped command does, but waits for no download."""
        try:
            if self._has_new_steps:
                with contextlib.suppress(UsageError):  # a run that has failed saved what it could
                    self.checkpoint()
                    note(f"stopped after step {self['step']}; resume=True goes on from its checkpoint")
        finally:
            self._has_new_steps = False
            self._handle.close(wait=not self._handle.is_busy())


_runs: weakref.WeakSet[Run] = weakref.WeakSet()


@atexit.register
def _abandon_all() -> None:
    for run in list(_runs):
        run._abandon()
