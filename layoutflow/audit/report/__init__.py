"""The page that shows audit results: Airflow's Layout tab, and `layoutflow audit --html`."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from layoutflow.audit.report import figures
from layoutflow.audit.text import coverage_texts, inputs_text, periods_text, skipped_text, span_text
from layoutflow.results import AuditResult
from layoutflow.sizes import format_size

_HERE = Path(__file__).parent


def render_page(title: str, tables: Mapping[str, Sequence[AuditResult]]) -> str:
    """One HTML document that loads nothing. Each table's results come oldest first."""
    shown = {name: history for name, history in tables.items() if history}
    scripts, script_hashes = _scripts() if shown else ((), "'none'")
    return _template().render(title=title, tables=shown, scripts=scripts, script_hashes=script_hashes)


@cache
def _template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(_HERE), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "size": format_size,
        "number": "{:,}".format,
        "periods": periods_text,
        "coverage": coverage_texts,
        "span": span_text,
        "inputs": inputs_text,
        "skipped": skipped_text,
    }
    return environment.get_template("page.html", globals={"figures": figures})


@cache
def _scripts() -> tuple[tuple[str, ...], str]:
    """The page's scripts, and the hashes by which its security policy lets these alone run."""
    # Only plotly's JavaScript is needed, so its Python package is located but not imported.
    plotly = find_spec("plotly")
    if not (plotly and plotly.origin):
        raise ModuleNotFoundError("The page needs plotly. Run: pip install plotly")
    paths = (Path(plotly.origin).parent / "package_data" / "plotly.min.js", _HERE / "page.js")
    scripts = tuple(path.read_text(encoding="utf-8") for path in paths)
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    return scripts, " ".join(f"'sha256-{digest}'" for digest in digests)
