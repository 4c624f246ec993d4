"""The one loop that tries again after another writer came first."""

import random
import time
from collections.abc import Callable

from layoutflow.errors import ConflictError, TransientError

MAX_ATTEMPTS = 20


def retry_on_conflict[Result](
    attempt: Callable[[], Result],
    retried: type[Exception] = ConflictError,
    on_retry: Callable[[Exception], None] = lambda conflict: None,
    attempts: int = MAX_ATTEMPTS,
) -> Result:
    """Calls `attempt` until it no longer raises `retried`, with growing pauses. Gives up with a TransientError."""
    number = 0
    while True:
        try:
            return attempt()
        except retried as conflict:
            if (number := number + 1) == attempts:
                message = f"{conflict} That happened {number} times; run fewer writers at once."
                raise TransientError(message, code="too_many_conflicts") from None
            on_retry(conflict)
        time.sleep(random.uniform(0, 0.02 * number * number))
