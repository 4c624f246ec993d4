"""Makes sure that no process of a job outlives the one that submitted it."""

import fcntl
import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import psutil

from layoutflow.errors import TransientError

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
GRACE_SECONDS = 10
"""How long a job has to remove what it staged, and to sign off from its cluster."""
_LOCK_FILE = "submitter.lock"


def raise_stopped(number: int) -> NoReturn:
    error = TransientError(
        f"{signal.Signals(number).name} stopped the run. What it had committed stands; run it again to do the rest.",
        code="stopped",
    )
    error.exit_status = 128 + number
    raise error


@contextmanager
def handling_stop_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """Calls `handler` on a stop signal that is not ignored. Python allows that in the main thread only."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.getsignal(number) for number in STOP_SIGNALS if is_main}
    before = {number: previous for number, previous in before.items() if previous not in (signal.SIG_IGN, None)}
    try:
        for number in before:
            signal.signal(number, lambda received, frame: handler(received))
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


@contextmanager
def unwinding_on_stop_signals() -> Iterator[None]:
    """Lets the block clean up after a stop signal, and only then gives the signal to the program's own handler."""
    received: list[int] = []

    def unwind(number: int) -> None:
        received.append(number)
        if len(received) == 1:  # A second signal must not cut the clean-up short.
            raise SystemExit(128 + number)

    try:
        with handling_stop_signals(unwind):
            yield
    except BaseException:
        if not received:
            raise
    if received:
        signal.raise_signal(received[0])
        raise_stopped(received[0])


def end_session(leader: int) -> None:
    """Stops the processes of the session that `leader` started, and returns when all have gone.

    A session, because Spark's Python workers leave the process group, and a dead JVM's children lose their parent.
    """
    deadline = time.monotonic() + GRACE_SECONDS
    asked: set[int] = set()
    while members := _members(leader):
        is_late = time.monotonic() > deadline
        for member in members if is_late else members - asked:
            with suppress(ProcessLookupError):
                os.kill(member, signal.SIGKILL if is_late else signal.SIGTERM)
        asked |= members
        time.sleep(0.01)


def _members(leader: int) -> set[int]:
    members = set()
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                members.add(pid)
    return members


@contextmanager
def holding_job_folder(folder: Path) -> Iterator[None]:
    """Holds a lock that the system releases however this process ends. See `stopping_with_submitter`."""
    with (folder / _LOCK_FILE).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def stopping_with_submitter(folder: Path) -> Iterator[None]:
    """Sends the driver SIGTERM if its submitter dies with no chance to, and then removes the job's folder."""
    orphaned = threading.Event()

    def watch() -> None:
        with suppress(FileNotFoundError), (folder / _LOCK_FILE).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
        orphaned.set()
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    try:
        threading.Thread(target=watch, daemon=True).start()
        yield
    finally:
        if orphaned.is_set():
            # The JVM still writes into the folder while it shuts down.
            deadline = time.monotonic() + GRACE_SECONDS
            while _own_jvm() and time.monotonic() < deadline:
                time.sleep(0.01)
            shutil.rmtree(folder, ignore_errors=True)


def stop_own_jvm() -> None:
    """Stops the driver's JVM, since the driver's clean-up would wait on one that is still at work."""
    if jvm := _own_jvm():
        with suppress(ProcessLookupError):
            os.kill(jvm, signal.SIGTERM)


def _own_jvm() -> int | None:
    # The JVM leads the job's session. If it has died, the driver's parent is some other process.
    parent = os.getppid()
    return parent if parent == os.getsid(0) and parent > 1 else None
