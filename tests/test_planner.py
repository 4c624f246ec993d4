from itertools import accumulate, pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from layoutflow.layout.data_file import DataFile
from layoutflow.layout.planner import FileTarget, Profile, pack

TARGET = 1_000_000
stretches = st.lists(st.tuples(st.integers(1, 200_000), st.floats(0.05, 2_000)), min_size=1, max_size=12)


def profile_of(rows_and_widths):
    return Profile(
        [0, *accumulate(rows for rows, _ in rows_and_widths)],
        [0, *accumulate(rows * width for rows, width in rows_and_widths)],
    )


def files_at(cuts, truth):
    sizes = np.diff(np.interp(cuts, truth.rows, truth.bytes))
    return [DataFile("f", round(size), stop - start) for size, (start, stop) in zip(sizes, pairwise(cuts), strict=True)]


@given(stretches, st.none() | st.integers(100, 500_000))
def test_cuts_cover_every_row_once_and_keep_the_promise(rows_and_widths, max_rows):
    profile, target = profile_of(rows_and_widths), FileTarget(TARGET, max_rows)
    cuts = profile.cuts(target)
    files = files_at(cuts, profile)
    assert cuts[0] == 0 and cuts[-1] == profile.rows[-1]
    assert all(0 < file.rows <= (max_rows or file.rows) for file in files)
    assert not target.is_missed_by(files)


@given(stretches, st.floats(0.02, 50))
def test_one_correction_mends_an_estimate_that_is_off_by_any_factor(rows_and_widths, factor):
    truth, target = profile_of(rows_and_widths), FileTarget(TARGET)
    estimate = Profile(truth.rows, [size * factor for size in truth.bytes])
    cuts = estimate.cuts(target)
    corrected = estimate.corrected(cuts, np.diff(np.interp(cuts, truth.rows, truth.bytes)))
    assert not target.is_missed_by(files_at(corrected.cuts(target), truth))


def test_the_size_rules_at_their_edges():
    def broken(*sizes):
        return FileTarget(100).is_broken_by([DataFile("f", size, 9) for size in sizes])

    assert not broken(200, 50, 50, 49)
    assert broken(201)
    assert broken(49, 49)


@given(st.lists(st.floats(1, 1e9), max_size=200), st.integers(1, 64))
def test_packing_gives_each_item_to_one_task(costs, parallelism):
    runs = pack(costs, parallelism, 1e3, 1e8)
    assert sorted(index for run in runs for index in run) == list(range(len(costs)))
    assert all(len(run) == 1 or sum(costs[run.start : run.stop]) <= 2e8 for run in runs)


def test_small_files_are_packed_into_a_few_tasks_for_each_core():
    assert len(pack([1] * 6_000, 4, 10, 1e9)) == 12
