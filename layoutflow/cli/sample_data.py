"""Seeded sample data with the faults of real data: skew, dirty values, repeats and late rows."""

import gzip
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq

DEPARTMENTS = {"search": 55, "shop": 25, "video": 12, "mail": 5, "maps": 2, "help": 1}
REGIONS = {"NA": 55, "EU": 28, "APAC": 12, "SA": 5}
PATIENT_COUNT = 20_000
ORDERS_PER_DAY = 1_000
PAGES = {"/": 50, "/search": 30, "/cart": 15, "/help": 5}
# In Europe, the clocks change on 29 March and 25 October 2026.
DAYS_AROUND_CLOCK_CHANGES = (
    *(date(2026, 3, 25) + timedelta(days=number) for number in range(8)),
    *(date(2026, 10, day) for day in (24, 25, 26)),
)

Writer = Callable[[Path, Random], None]


def write_sample_data(folder: Path, last_day: date, days: int = 7, seed: int = 0) -> None:
    """Daily deliveries for `days` days up to `last_day`, and the undated inputs."""
    writers: dict[str, Writer] = {
        "claims.csv": _claims,
        "patients.parquet": _patients,
        "sales.tsv.gz": _sales,
        "clicks": _clicks,
    }
    for day in (last_day - timedelta(days=back) for back in range(days)):
        writers[f"logs/{day}/events.tsv.gz"] = partial(_logs, day)
        writers[f"orders/{day}.jsonl"] = partial(_orders, day)
    _write_missing(folder, writers, seed)


def write_page_views(folder: Path, last_day: date, days: int = 7, seed: int = 0) -> None:
    """A file for each hour in UTC: of `days` days up to `last_day`, and of the days around two changes of clocks."""
    recent = (last_day - timedelta(days=back) for back in range(days))
    hours = [
        datetime.combine(day, time(hour), UTC) for day in (*DAYS_AROUND_CLOCK_CHANGES, *recent) for hour in range(24)
    ]
    _write_missing(folder, {f"views/{hour:%Y-%m-%d/%H}.csv": partial(_views, hour) for hour in hours}, seed)


def _write_missing(folder: Path, writers: Mapping[str, Writer], seed: int) -> None:
    """What exists is left alone, because a file written again would count as a new delivery."""
    for name, write in writers.items():
        if not (path := folder / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{path.name}")
            write(draft, Random(f"{seed}/{name}"))
            draft.rename(path)


def _logs(day: date, path: Path, random: Random) -> None:
    rows: list[Sequence[object]] = [("event_id", "ts", "dept", "user_id", "page", "bytes")]
    for number in range(random.randint(24_000, 40_000)):
        days_late = random.randint(1, 3) if random.random() < 0.03 else 0
        byte_count: object = int(random.lognormvariate(8, 1.2))
        if random.random() < 0.01:
            byte_count = -1 if random.random() < 0.9 else "n/a"
        rows.append(
            (
                day.toordinal() * 100_000 + number,
                _moment(day - timedelta(days=days_late), random),
                _dirty(_weighted(DEPARTMENTS, random), random),
                _skewed(50_000, random),
                f"/item/{random.getrandbits(32):08x}",
                byte_count,
            )
        )
        if random.random() < 0.005:
            rows.append(rows[-1])
    _write_rows(path, rows, "\t")


def _views(hour: datetime, path: Path, random: Random) -> None:
    """A few users come so often that their sessions last for hours. Most come less than once a week."""
    moments = sorted(hour + timedelta(seconds=random.randrange(3_600)) for _ in range(random.randint(30, 60)))
    rows = [(moment.isoformat(), _skewed(20_000, random), _weighted(PAGES, random)) for moment in moments]
    _write_rows(path, [("ts", "user_id", "page"), *rows], ",")


def _patients(path: Path, random: Random) -> None:
    patients = [
        {
            "patient_id": f"P{number:05d}",
            "birth_year": random.randint(1935, 2020),
            "zip": f"{random.randrange(1_000, 30_000):05d}",
            "plan": _dirty(random.choice(("basic", "plus", "family")), random),
        }
        for number in range(PATIENT_COUNT)
    ]
    pq.write_table(pa.Table.from_pylist(patients), path)


def _claims(path: Path, random: Random) -> None:
    rows: list[Sequence[object]] = [("claim_id", "patient_id", "service_date", "status", "amount")]
    for number in range(40_000):
        rows.append(
            (
                f"C{number:06d}",
                _dirty(f"P{_skewed(PATIENT_COUNT, random):05d}", random),
                date(2025, 12, 31) - timedelta(days=_skewed(4 * 365, random)),
                _dirty(_weighted({"paid": 80, "open": 15, "void": 5}, random), random),
                "NA" if random.random() < 0.01 else f"{random.lognormvariate(5, 1):.2f}",
            )
        )
        if random.random() < 0.01:
            rows.append(rows[-1])
    _write_rows(path, rows, ",")


def _sales(path: Path, random: Random) -> None:
    rows = []
    for number in range(40_000):
        month = 12 if random.random() < 0.25 else random.randint(1, 11)
        sold_on = date(random.randint(2024, 2025), month, random.randint(1, 28))
        price = f"{random.lognormvariate(3, 1):.2f}"
        rows.append((number, sold_on, f"{_skewed(300, random):04d}", random.randint(1, 9), price))
    _write_rows(path, rows, "\t")


def _orders(day: date, path: Path, random: Random) -> None:
    """New orders, and changes to those of the last days. Some orders change twice."""
    first = day.toordinal() * ORDERS_PER_DAY
    changed = [first + random.randrange(-2 * ORDERS_PER_DAY, ORDERS_PER_DAY) for _ in range(300)]
    order_ids = [*range(first, first + ORDERS_PER_DAY), *changed]
    with open(path, "w") as file:
        for position, order_id in enumerate(order_ids):
            order = {
                "order_id": order_id,
                "region": _weighted(REGIONS, Random(order_id)),
                "status": "placed" if position < ORDERS_PER_DAY else random.choice(("shipped", "returned")),
                "total": round(random.lognormvariate(4, 0.8), 2),
                "updated_at": str(datetime.combine(day, time()) + timedelta(minutes=position)),
            }
            print(json.dumps(order), file=file)


def _clicks(path: Path, random: Random) -> None:
    """A table as another job might leave it: one country's rows lie in many tiny files."""
    for country, file_count, row_count in (("us", 120, 100), ("de", 1, 9_000), ("jp", 1, 7_000)):
        (folder := path / f"country={country}").mkdir(parents=True, exist_ok=True)
        for number in range(file_count):
            clicks = [{"click_id": random.getrandbits(62), "ad_id": _skewed(500, random)} for _ in range(row_count)]
            pq.write_table(pa.Table.from_pylist(clicks), folder / f"part-{number:05d}.parquet")


def _moment(day: date, random: Random) -> datetime:
    return datetime.combine(day, time()) + timedelta(seconds=random.randrange(86_400))


def _weighted(weights: dict[str, int], random: Random) -> str:
    return random.choices(list(weights), list(weights.values()))[0]


def _skewed(count: int, random: Random) -> int:
    """A number below `count`; the lowest tenth gets about half of the draws."""
    return int(count * random.random() ** 3)


def _dirty(text: str, random: Random) -> str:
    return random.choice((text.swapcase(), f" {text}", f"{text}  ")) if random.random() < 0.1 else text


def _write_rows(path: Path, rows: Iterable[Sequence[object]], delimiter: str) -> None:
    content = "".join(delimiter.join(map(str, row)) + "\n" for row in rows).encode()
    path.write_bytes(gzip.compress(content, 1, mtime=0) if path.suffix == ".gz" else content)
