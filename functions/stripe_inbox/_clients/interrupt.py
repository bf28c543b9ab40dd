"""Holding back Ctrl-C, so that a command that is stopped still reports its writes truly."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold a first Ctrl-C back until the block ends. A second one stops the block at once.

    Put a write and the counting of it in the block. A write that is cut short may still land, and
    the command would then report less than it did.
    """
    if threading.current_thread() is not threading.main_thread():  # which alone gets signals
        yield
        return
    was_pressed = False

    def hold_back(*_: object) -> None:
        nonlocal was_pressed
        was_pressed = True
        signal.signal(signal.SIGINT, usual)

    usual = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, hold_back)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if was_pressed:
        signal.raise_signal(signal.SIGINT)
