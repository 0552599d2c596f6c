"""What `check` found, as records and as a table."""

from dataclasses import dataclass

from gpukit._core.tables import html_table, table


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
    """The outcome of `check`. It shows as a table, in a terminal or a notebook.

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
        return "\n".join([table(*self._cells(), labels=3), *self._notes()])

    def _repr_html_(self) -> str:
        return html_table(*self._cells(), labels=3, notes=self._notes())

    def _cells(self) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
        """The header and the lines of the table, which has a column for each dtype."""
        columns = list(dict.fromkeys(row.dtype for row in self.rows))
        lines: dict[tuple[str, str, str], dict[str, str]] = {}
        for row in self.rows:
            cell = f"{row.error:.2f}" if row.ok else "FAIL"
            lines.setdefault((row.family, row.problem, row.strategy), {})[row.dtype] = cell
        cells = [(*key, *(line.get(dtype, "") for dtype in columns)) for key, line in lines.items()]
        return ("family", "problem", "strategy", *columns), cells

    def _notes(self) -> list[str]:
        failures = [row for row in self.rows if not row.ok]
        place = f"on {self.gpu}" if self.gpu else "on the NumPy path; no GPU was checked"
        return [
            "Figures are the worst element's error over its bound; 1 is the most that passes.",
            *(f"FAIL {r.family} {r.problem} {r.dtype} {r.strategy}: {r.detail}" for r in failures),
            f"{len(self.rows) - len(failures)} of {len(self.rows)} checks passed {place}.",
        ]
