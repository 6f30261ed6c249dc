"""The frame that all pages share: one look, one file, nothing loaded from outside."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from cellfield.report.charts import Figure

_TEMPLATES = Environment(
    loader=PackageLoader("cellfield.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["formatted"] = format
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}


def render_page(template: str, title: str, figures: Mapping[str, Figure], **values: Any) -> str:
    """The HTML of a template that extends base.html. Each figure is drawn in the element of its name."""
    return _TEMPLATES.get_template(template).render(
        title=title, figures=figures, plotly=get_plotlyjs(), version=version("cellfield"), **values
    )
