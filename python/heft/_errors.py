class Error(Exception):
    """Bad input, or a failure of the system. heft's other errors are kinds of this one."""

    __module__ = "heft"


class UsageError(Error, ValueError):
    """A bad option, or a call out of order."""

    __module__ = "heft"


class NoFitError(Error, MemoryError):
    """The run does not fit in memory. The message says what would."""

    __module__ = "heft"


class RunWarning(UserWarning):
    """Something that may spoil the result."""

    __module__ = "heft"


BY_STATUS: dict[int, type[Error]] = {2: UsageError, 3: NoFitError}
