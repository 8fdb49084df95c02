"""A table of text, which the terminal, the pages and Markdown each draw in their own way."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    """The first cell of each row names it."""

    title: str
    note: str
    header: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        """With its title as a heading."""
        lines = [
            f"| {' | '.join(cells)} |" for cells in (self.header, ["---"] * len(self.header), *self.rows)
        ]
        return "\n\n".join(filter(None, [f"### {self.title}", self.note, "\n".join(lines)]))
