"""The order of rows within a file, against Python's own stable sort."""

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from layoutflow.layout.planner import FileTarget
from layoutflow_spark.write.ordering import sort_order
from layoutflow_spark.write.spec import WriteSpec

NEAR = st.integers(-3, 3)
KEYS = st.sampled_from([NEAR, NEAR, st.integers(-(2**40), 2**40), st.integers(-(2**63), 2**63 - 1), NEAR | st.none()])


@given(st.data(), st.lists(KEYS, min_size=1, max_size=3), st.sampled_from([pa.int64(), pa.timestamp("us", "UTC")]))
def test_whole_numbers_of_any_range_are_sorted_stably_with_nulls_first(data, keys, kind):
    rows = data.draw(st.lists(st.tuples(*keys), max_size=20))
    columns = {str(at): pa.array([row[at] for row in rows], kind) for at in range(len(keys))}
    spec = WriteSpec("", pa.table(columns).schema, FileTarget(1, None), 1, 1, row_order=tuple(columns))
    expected = sorted(range(len(rows)), key=lambda at: [(value is not None, value or 0) for value in rows[at]])
    for holder in (pa.table, pa.record_batch):
        assert sort_order(holder(columns), spec).tolist() == expected
