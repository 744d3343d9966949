"""Python's threads in the background."""

import threading
from collections.abc import Callable


def start_thread(name: str, body: Callable[[], object]) -> threading.Thread:
    """It does not keep the program from ending."""
    thread = threading.Thread(target=body, name=name, daemon=True)
    thread.start()
    return thread
