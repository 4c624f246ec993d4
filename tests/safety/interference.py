"""Steps in at a run's storage operations: to count them, to fail them, or to let a rival go first."""

import errno
import threading
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from unittest.mock import patch

from layoutflow.stores.registry import table_storage_for

READS = ("read", "open", "info", "is_folder", "walk", "children")
WRITES = (
    "open_output",
    "write",
    "create",
    "move",
    "move_folder",
    "delete",
    "delete_unchanged",
    "delete_folder",
    "drop_empty_folders",
    "sync",
)


class Killed(BaseException):
    """No handler of ours may take this for an error."""


class Interference:
    """Notes each operation. Subclasses strike at the one numbered `at`."""

    def __init__(self, at=None):
        self.at, self.operations = at, []

    @property
    def has_struck(self):
        return len(self.operations) > self.at

    def around(self, name, path, perform):
        self.operations.append((name, path))
        return self.strike(name, perform, len(self.operations) - 1 - self.at) if self.at is not None else perform()

    def strike(self, name, perform, since):
        """`since` is negative before the chosen operation, and 0 at it."""
        raise NotImplementedError


class Crash(Interference):
    """Nothing reaches storage any more, so no clean-up runs."""

    def strike(self, name, perform, since):
        if since >= 0:
            raise Killed
        return perform()


class Error(Interference):
    def strike(self, name, perform, since):
        if since == 0:
            raise OSError(errno.EIO, "Input/output error")
        return perform()


class LostAnswer(Interference):
    """The operation takes effect, and reports failure."""

    def strike(self, name, perform, since):
        result = perform()
        if since == 0:
            raise TimeoutError(errno.ETIMEDOUT, "Connection timed out")
        return result


class FullDisk(Interference):
    """From here on, whatever needs space fails, and deleting still works."""

    def strike(self, name, perform, since):
        if since >= 0 and name in ("open_output", "write", "create", "move"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return perform()


class Pause(Interference):
    """The run stands still while `meanwhile` happens."""

    def __init__(self, at, meanwhile):
        super().__init__(at)
        self._meanwhile = meanwhile

    def strike(self, name, perform, since):
        if since == 0:
            self._meanwhile()
        return perform()


class PauseAtFirstWrite(Pause):
    """The run has made its plan by then, however many reads that took."""

    def __init__(self, meanwhile):
        super().__init__(None, meanwhile)

    def around(self, name, path, perform):
        if self.at is None and name in WRITES:
            self.at = len(self.operations)
        return super().around(name, path, perform)


FAULTS = {"crash": Crash, "error": Error, "lost_answer": LostAnswer, "full_disk": FullDisk}


@contextmanager
def interfering(warehouse, interference):
    kind, thread = type(table_storage_for(str(warehouse))), threading.current_thread()

    def watched(name):
        original = getattr(kind, name)

        def operation(storage, path, *arguments):
            if threading.current_thread() is not thread:
                return original(storage, path, *arguments)
            return interference.around(name, path, lambda: original(storage, path, *arguments))

        return operation

    with ExitStack() as stack:
        # One request at a time, so that an operation has the same number in every run.
        stack.enter_context(patch.object(kind, "requests_in_flight", 1))
        for name in READS + WRITES:
            stack.enter_context(patch.object(kind, name, watched(name)))
        yield interference


class Scenario:
    """A run below `root`, which each case makes on a fresh copy. Subclasses have `start_over` and `run`."""

    def watching(self, interference):
        """Shows `interference` the operations that go past our storage."""
        return nullcontext()

    def operations(self):
        """Of an undisturbed run."""
        self.start_over()
        with self.watching(seen := Interference()), interfering(self.root, seen):
            self.run()
        return seen.operations


@contextmanager
def failing(warehouse, fault):
    """Swallows the injected failure, and no other."""
    with suppress(Killed), interfering(warehouse, fault):
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EIO, errno.ETIMEDOUT, errno.ENOSPC):
                raise
