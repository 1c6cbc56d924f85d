"""Running Ray Train or Tune off the main thread, where neither can take over Ctrl-C nor be torn apart by it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def in_background[T](call: Callable[[], T]) -> Future[T]:
    """Unlike an executor's thread, this one does not keep the program from exiting."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(call())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result
