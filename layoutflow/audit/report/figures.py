"""Plotly figures of audit results. Colours that depend on the theme are added in the browser."""

from collections.abc import Sequence
from datetime import date
from html import escape
from math import ceil, floor, log2
from typing import Any

from layoutflow.layout.hive_paths import partition_values
from layoutflow.model.periods import label
from layoutflow.results import AuditResult, Cell
from layoutflow.sizes import format_size, parse_size

Figure = dict[str, Any]

BLUE, AMBER, GREEN = "#3b82f6", "#f59e0b", "#16a34a"
TARGET_BAND = "rgba(34, 197, 94, 0.16)"


def file_sizes(result: AuditResult) -> Figure:
    """A histogram of file sizes on a log scale, which always shows the band from half to twice the target."""
    target = log2(result.target_file_bytes)
    bins = [size_bin for size_bin in result.histogram if size_bin.file_count]
    ends = [log2(max(size_bin.to_bytes, 2)) for size_bin in bins]
    starts = [
        log2(size_bin.from_bytes) if size_bin.from_bytes else end - 1 for size_bin, end in zip(bins, ends, strict=True)
    ]
    middles = [(start + end) / 2 for start, end in zip(starts, ends, strict=True)]
    low, high = floor(min([target - 2, *starts])), ceil(max([target + 2, *ends]))
    ticks = range(low, high + 1, ceil((high - low) / 5))
    bars = {
        "type": "bar",
        "x": middles,
        "y": [size_bin.file_count for size_bin in bins],
        "width": [(end - start) * 0.92 for start, end in zip(starts, ends, strict=True)],
        "marker": {"color": BLUE},
        "hoverinfo": "text",
        "hovertext": [
            f"{size_bin.file_count:,} files of {format_size(size_bin.from_bytes)} to {format_size(size_bin.to_bytes)}"
            for size_bin in bins
        ],
    }
    band = {"type": "rect", "x0": target - 1, "x1": target + 1, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    label = {"text": "target", "x": target, "yref": "paper", "y": 1, "yanchor": "bottom", "showarrow": False}
    layout = {
        "xaxis": {
            "range": [low - 0.4, high + 0.4],
            "tickvals": list(ticks),
            "ticktext": [format_size(2**tick) for tick in ticks],
            "showgrid": False,
        },
        "yaxis": _count_axis("files", max((size_bin.file_count for size_bin in bins), default=0)),
        "shapes": [band | {"fillcolor": TARGET_BAND, "line": {"width": 0}}],
        "annotations": [label | {"font": {"color": GREEN}}],
    }
    return {"data": [bars], "layout": layout}


def skew(cells: Sequence[Cell]) -> float:
    """How many times the average partition or bucket the largest one is."""
    return max(cell.largest_member_bytes for cell in cells) / _average_bytes(cells)


def cell_map(cells: Sequence[Cell]) -> Figure:
    """A treemap by bytes. A tile is shaded by its largest partition, so that one hot one shows among thousands."""
    average = _average_bytes(cells)
    tiles = {
        "type": "treemap",
        "ids": [f"cell {position}" for position in range(len(cells))],
        "parents": [""] * len(cells),
        "labels": [_as_text(_short_name(cell)) for cell in cells],
        "values": [max(cell.byte_count, 1) for cell in cells],
        "text": [format_size(cell.byte_count) for cell in cells],
        "hoverinfo": "text",
        "hovertext": [_cell_details(cell) for cell in cells],
        "textfont": {"color": ["#1c1917" if cell.off_target else "#ffffff" for cell in cells]},
        "marker": {
            "colors": [AMBER if cell.off_target else _shade(cell.largest_member_bytes / average) for cell in cells],
            "pad": dict.fromkeys("tlrb", 0),
            "line": {"width": 0},
        },
        "tiling": {"pad": 2 if len(cells) < 100 else 1},
        "pathbar": {"visible": False},
    }
    return {
        "data": [tiles],
        "layout": {"margin": dict.fromkeys("tlrb", 0), "uniformtext": {"minsize": 10, "mode": "hide"}},
    }


def history(results: Sequence[AuditResult]) -> Figure:
    """The file count and the size at each audit."""
    positions = list(range(len(results)))
    days = [result.run.day if result.run else result.audited_at.date() for result in results]
    unit_name = format_size(max(result.byte_count for result in results)).split()[1]
    unit = parse_size(f"1{unit_name}")
    shared = {
        "x": positions,
        "hoverinfo": "text",
        "hovertext": [_audit_details(day, result) for day, result in zip(days, results, strict=True)],
    }
    files = {
        "type": "bar",
        "y": [result.file_count for result in results],
        "width": 0.6,
        "marker": {"color": [BLUE if result.passed else AMBER for result in results]},
    }
    sizes = {"type": "scatter", "y": [r.byte_count / unit for r in results], "yaxis": "y2", "line": {"color": GREEN}}
    ticks = positions[:: -ceil(len(results) / 5)]
    margin = max(0.5, (6 - len(results)) / 2)
    layout = {
        "xaxis": {
            "range": [-margin, len(results) - 1 + margin],
            "tickvals": ticks,
            "ticktext": [f"{days[tick]:%b} {days[tick].day}" for tick in ticks],
            "showgrid": False,
        },
        "yaxis": _count_axis("files", max(result.file_count for result in results)),
        "yaxis2": {
            "title": {"text": unit_name, "font": {"color": GREEN}},
            "overlaying": "y",
            "side": "right",
            "rangemode": "tozero",
            "tickmode": "auto",
            "showgrid": False,
        },
    }
    return {"data": [shared | files, shared | sizes | {"mode": "lines+markers"}], "layout": layout}


def _average_bytes(cells: Sequence[Cell]) -> float:
    return max(sum(cell.byte_count for cell in cells), 1) / sum(cell.members for cell in cells)


def _shade(times_average: float) -> str:
    """From blue to navy at four times the average; all are dark enough for white labels."""
    return f"hsl(220, 75%, {60 - 8 * min(times_average, 4):.0f}%)"


def _as_text(name: str) -> str:
    """Plotly reads labels as a subset of HTML."""
    return escape(name, quote=False)


def _short_name(cell: Cell) -> str:
    """A partition's values without their column names, which would crowd most labels out."""
    values = partition_values(cell.name).values() if cell.members == 1 else ()
    return " / ".join("null" if value is None else value for value in values) or cell.name


def _cell_details(cell: Cell) -> str:
    lines = [_as_text(cell.name), _counts(cell)]
    if cell.members > 1:
        lines.append(f"{cell.members:,} neighbours, the largest {format_size(cell.largest_member_bytes)}")
    return "<br>".join(lines)


def _audit_details(day: date, result: AuditResult) -> str:
    verdict = f"{label(day)}: {'passed' if result.passed else 'failed'} on {result.audited_at:%Y-%m-%d %H:%M}"
    return f"{verdict}<br>{_counts(result)}"


def _counts(of: Cell | AuditResult) -> str:
    return f"files: {of.file_count:,}, size: {format_size(of.byte_count)}, rows: {of.row_count:,}"


def _count_axis(title: str, largest: int) -> dict[str, Any]:
    return {"title": {"text": title}, "rangemode": "tozero"} | ({"dtick": 1} if largest < 6 else {})
