"""Tables of strings, for a terminal and for a notebook."""

import html
from collections.abc import Sequence


def table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int) -> str:
    """Aligned columns: the first `labels` to the left, the rest to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        sides = "<" * labels + ">" * len(cells)
        return "  ".join(map(format, cells, map("{}{}".format, sides, widths))).rstrip()

    return "\n".join(map(line, (header, *rows)))


def html_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], labels: int, notes: Sequence[str] = ()
) -> str:
    """The same table, and a paragraph for each of `notes`. All the text is escaped."""

    def line(tag: str, cells: Sequence[str]) -> str:
        tagged = (
            f'<{tag} style="text-align: {"left" if i < labels else "right"}">{text}</{tag}>'
            for i, text in enumerate(map(html.escape, cells))
        )
        return f"<tr>{''.join(tagged)}</tr>"

    body = "".join(line("td", row) for row in rows)
    paragraphs = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    return f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>{paragraphs}"
