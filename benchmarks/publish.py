"""Writing rows of measurements between their markers in docs/performance.md."""

import re
import statistics
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"

#: Columns by name. Those that end in "ms" hold milliseconds; "speed-up" is the peer's over ours.
Row = dict[str, Any]


def write(rows: list[Row]) -> None:
    """Replace each table that `rows` has measurements for."""
    page = PAGE.read_text()
    for name in dict.fromkeys(row["table"] for row in rows):
        block = re.search(rf"<!-- {name} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        if block is None:
            raise ValueError(f"{PAGE} has no <!-- {name} --> marker")
        table = _table([row for row in rows if row["table"] == name])
        page = page[: block.start(1)] + table + page[block.end(1) :]
    PAGE.write_text(page)


def _table(rows: list[Row]) -> str:
    columns = [
        key for key in dict.fromkeys(k for row in rows for k in row) if key not in ("table", "card")
    ]
    numeric = [any(isinstance(row.get(key), float) for row in rows) for key in columns]
    lines = [columns, ["---:" if right else "---" for right in numeric]]
    lines += [[_cell(key, row.get(key)) for key in columns] for row in rows]
    means = {
        dtype: statistics.geometric_mean(ratios)
        for dtype in dict.fromkeys(row.get("dtype") for row in rows)
        if len(
            ratios := [r["speed-up"] for r in rows if r.get("dtype") == dtype and r.get("speed-up")]
        )
        > 3
    }
    summary = ", ".join(
        f"{mean:.2f}x" + (f" in {dtype}" if dtype else "") for dtype, mean in means.items()
    )
    caption = f"Measured on {rows[0]['card']}." + (
        f" Geometric mean speed-up: {summary}." if means else ""
    )
    return caption + "\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _cell(column: str, value: Any) -> str:
    if not isinstance(value, float):
        return "" if value is None else str(value)
    text = f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
    return f"{text}x" if column == "speed-up" else text
