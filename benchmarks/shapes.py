"""Seeded web-log rows in shapes that are hard to lay out."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

DEPARTMENTS = 17
_FIRST_DAY = 20_454  # 2026-01-01


def random_text(random: np.random.Generator, lengths: np.ndarray) -> pa.Array:
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    letters = random.integers(ord("a"), ord("z") + 1, offsets[-1], dtype=np.uint8)
    return pa.StringArray.from_buffers(len(lengths), pa.py_buffer(offsets), pa.py_buffer(letters))


def log_rows(
    row_count: int,
    part: int,
    days: int = 8,
    *,
    skew: float = 1.4,
    hot_key: bool = False,
    widths: int = 1,
    plain: bool = False,
) -> pa.Table:
    """`part` numbers the pieces of a larger table."""
    random = np.random.default_rng(part)

    def zipf(count: int) -> np.ndarray:
        weights = 1 / np.arange(1, count + 1) ** skew
        return random.choice(count, row_count, p=weights / weights.sum())

    department, day = zipf(DEPARTMENTS), zipf(days)
    user = random.integers(0, 3_000_000, row_count)
    if hot_key:
        is_hot = random.random(row_count) < 0.7
        department[is_hot], day[is_hot], user[is_hot] = 0, 0, 42
    seconds = (_FIRST_DAY + day) * 86_400 + random.integers(0, 86_400, row_count)
    url = pc.binary_join_element_wise("/shop/items/", random_text(random, 22 * np.where(department % 2, widths, 1)), "")
    event_id, sent = np.arange(row_count) + part * row_count, random.integers(100, 90_000, row_count)
    if plain:
        url = pa.array([f"/shop/a/long/path/that/repeats/{number}" for number in range(5)]).take(
            random.integers(0, 5, row_count)
        )
        event_id, user, sent, seconds = event_id // 1_000, user % 4, sent % 2, seconds // 3_600 * 3_600
    return pa.table(
        {
            "event_id": event_id,
            "ts": pa.array(seconds * 1_000_000, pa.timestamp("us", "UTC")),
            "user_id": user,
            "url": url,
            "status": np.array([200, 200, 200, 304, 404], np.int32)[sent % 5],
            "bytes": sent.astype(np.int32),
            "date": pa.array((_FIRST_DAY + day).astype(np.int32)).cast(pa.date32()),
            "dept": pa.array([f"dept{number:02d}" for number in range(DEPARTMENTS)]).take(department),
        }
    )


SHAPES: dict[str, Callable[..., pa.Table]] = {
    "uniform": partial(log_rows, skew=0),
    "zipf": log_rows,
    "hot_key": partial(log_rows, hot_key=True),
    "wide_and_narrow": partial(log_rows, widths=25),
    "compressible": partial(log_rows, plain=True),
}
