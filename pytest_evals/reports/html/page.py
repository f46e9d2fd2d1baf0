"""The HTML report as one page: the template, filled with the run, its styles and its script."""

import base64
import hashlib
from collections.abc import Iterable
from importlib.resources import files
from urllib.parse import urlencode

import jinja2
import msgspec
from markupsafe import Markup

from pytest_evals.analysis.compare import counterparts
from pytest_evals.analysis.gate import pass_rate_bar
from pytest_evals.reports import cases, details, figures, selection, tables, wording
from pytest_evals.reports.html import charts, data
from pytest_evals.reports.text import as_text, one_line, printable
from pytest_evals.store.records import Run

_STYLES = ("page.css", "charts.css", "cases.css", "trace.css")
# Joined in this order into one module, so each may use what those before it define.
_SCRIPTS = ("dom.js", "difference.js", "trace.js", "detail.js", "table.js", "main.js")


def render_html(run: Run, baseline: Run | None = None, history: Iterable[Run] = ()) -> str:
    style, script = _joined(_STYLES), _joined(_SCRIPTS)
    earlier = counterparts(baseline, run.evals)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "run": run,
        "baseline": baseline,
        "titles": run.titles(),
        "earlier": earlier,
        "history": charts.history_by_eval(run, history),
        "cases": cases,
        "charts": charts,
        "details": details,
        "figures": figures,
        "selection": selection,
        "tables": tables,
        "wording": wording,
        "pass_rate_bar": pass_rate_bar,
        "one_line": one_line,
        "excerpt": _excerpt,
        "link": _link,
    }
    return environment.get_template("page.html").render(
        # Only these two may run or apply, and nothing may be fetched, whatever a model wrote.
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'",
        style=style,
        script=script,
        chunks=map(_embedded, data.case_chunks(run, earlier)),
    )


def _excerpt(value: object) -> str:
    return one_line(" ".join(as_text(value).split()), 110)


def _link(**view: str) -> str:
    """The address of the case table with these filters, or of one case."""
    return "#" + urlencode({key: printable(value) for key, value in view.items()})


def _joined(names: Iterable[str]) -> Markup:
    folder = files(__package__) / "assets"
    return Markup("\n".join((folder / name).read_text(encoding="utf-8") for name in names))


def _hash(source: str) -> str:
    digest = hashlib.sha256(source.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


def _embedded(value: object) -> Markup:
    # With no "<" left, nothing in it can end its script element.
    return Markup(msgspec.json.encode(value).replace(b"<", b"\\u003c").decode())
