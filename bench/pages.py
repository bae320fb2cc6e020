"""Format measured tables as Markdown, and write them into the manual."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

BENCHMARKS_PAGE = Path(__file__).resolve().parents[1] / "docs" / "benchmarks.md"


def create_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true", help="also write the tables into docs/benchmarks.md")
    return parser


def format_table(rows: Iterable[Sequence[str]]) -> str:
    """The first row is the header."""
    header, *body = rows
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *body])


def report_table(section: str, rows: Iterable[Sequence[str]], write: bool) -> None:
    """Print a table and, if `write`, put it into that section of the benchmarks page."""
    table = format_table(rows)
    print(table, end="\n\n", flush=True)
    if write:
        write_sections(BENCHMARKS_PAGE, {section: table})


def write_sections(page: Path, sections: dict[str, str]) -> None:
    """Replace the text between ``<!-- NAME -->`` and ``<!-- /NAME -->`` for each section."""
    text = page.read_text(encoding="utf-8")
    for name, content in sections.items():
        start, end = text.index(f"<!-- {name} -->"), text.index(f"<!-- /{name} -->")
        text = f"{text[:start]}<!-- {name} -->\n\n{content}\n\n{text[end:]}"
    page.write_text(text, encoding="utf-8")
