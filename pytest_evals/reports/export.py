"""Writing a run's reports to files."""

import os
from collections.abc import Iterable
from pathlib import Path

from pytest_evals.errors import StoreError
from pytest_evals.reports.markdown import render_markdown
from pytest_evals.reports.spreadsheet import render_csv
from pytest_evals.store.files import write_atomically
from pytest_evals.store.records import Run


def write_reports(
    run: Run,
    *,
    baseline: Run | None = None,
    history: Iterable[Run] = (),
    html: Path | None = None,
    markdown: Path | None = None,
    csv: Path | None = None,
) -> None:
    """Write each report that has a path. One that cannot be written does not stop the others.

    `history` holds the summaries of stored runs, oldest first.
    """
    contents = []
    if markdown is not None:
        contents.append((markdown, render_markdown(run, baseline).encode()))
    if csv is not None:
        # Without the byte-order mark, Excel reads UTF-8 as the system's code page.
        contents.append((csv, render_csv(run).encode("utf-8-sig")))
    if html is not None:
        # Importing jinja2 is slow, and most runs write no HTML.
        from pytest_evals.reports.html.page import render_html

        contents.append((html, render_html(run, baseline, history).encode()))
    problems = []
    for path, data in contents:
        write = _append if is_step_summary(path) else write_atomically
        try:
            write(path, data)
        except StoreError as error:
            problems.append(str(error))
    if problems:
        raise StoreError(" ".join(problems))


def is_step_summary(path: Path) -> bool:
    """Whether this is GitHub's job summary, which other commands of the step write to as well."""
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    return summary is not None and os.path.realpath(summary) == os.path.realpath(path)


def _append(path: Path, data: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(b"\n\n" + data if file.tell() else data)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}.") from None
