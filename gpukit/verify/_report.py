"""What `check` found, as records and as a table."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One strategy on one problem.

    Attributes
    ----------
    family, problem, dtype : str
        Those of the `Problem`.
    strategy : str
        The strategy that ran, or "numpy" for the NumPy path.
    ok : bool
        Whether every element was within its bound, and a second run gave the same bits.
    error : float
        The largest ratio of an element's error to its bound.
    detail : str
        What went wrong; empty if nothing did.
    """

    family: str
    problem: str
    dtype: str
    strategy: str
    ok: bool
    error: float
    detail: str = ""


@dataclass(frozen=True, repr=False)
class Report:
    """The outcome of `check`. Printing it gives a table.

    Attributes
    ----------
    rows : list of Row
    gpu : str or None
        The name of the GPU that was checked, if one was.
    """

    rows: list[Row]
    gpu: str | None

    @property
    def ok(self) -> bool:
        """Whether something was checked and nothing failed."""
        return bool(self.rows) and all(row.ok for row in self.rows)

    def __repr__(self) -> str:
        columns = list(dict.fromkeys(row.dtype for row in self.rows))
        lines: dict[tuple[str, str, str], dict[str, str]] = {}
        for row in self.rows:
            cell = f"{row.error:.2f}" if row.ok else "FAIL"
            lines.setdefault((row.family, row.problem, row.strategy), {})[row.dtype] = cell
        cells = [(*key, *(line.get(dtype, "") for dtype in columns)) for key, line in lines.items()]
        failures = [row for row in self.rows if not row.ok]
        place = f"on {self.gpu}" if self.gpu else "on the NumPy path; no GPU was checked"
        return "\n".join(
            [
                table(("family", "problem", "strategy", *columns), cells, labels=3),
                "Figures are the worst element's error over its bound; 1 is the most that passes.",
                *(
                    f"FAIL {r.family} {r.problem} {r.dtype} {r.strategy}: {r.detail}"
                    for r in failures
                ),
                f"{len(self.rows) - len(failures)} of {len(self.rows)} checks passed {place}.",
            ]
        )


def table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int) -> str:
    """Aligned columns: the first `labels` to the left, the rest to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        sides = "<" * labels + ">" * len(cells)
        return "  ".join(map(format, cells, map("{}{}".format, sides, widths))).rstrip()

    return "\n".join(map(line, (header, *rows)))
