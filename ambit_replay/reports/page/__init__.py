"""Writes a report as one web page that loads nothing else. A script draws the grid and the runs."""

import base64
import hashlib
import json
from importlib import resources

from ambit_replay.formats.budget import describe_budget
from ambit_replay.reports import tables
from ambit_replay.reports.headline import headlines
from ambit_replay.reports.model import ReportData
from ambit_replay.reports.page.data import page_data, run_details
from ambit_replay.reports.page.plots import cost_plot


def to_page(report_data: ReportData) -> bytes:
    """Render a report as one HTML page."""
    import jinja2
    from markupsafe import Markup

    files = resources.files(__name__)
    style, script, template = (
        files.joinpath(f"report.{kind}").read_text("utf-8") for kind in ("css", "js", "html")
    )
    policy = (
        f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: tables.visible(value) if type(value) is str else value,
    )
    details, left_out = run_details(report_data)
    page = environment.from_string(template).render(
        report_data=report_data,
        tables=tables,
        headlines=headlines(report_data),
        describe_budget=describe_budget,
        cost_plot=cost_plot,
        numbers={arm.label: number for number, arm in enumerate(report_data.arms)},
        left_out=left_out,
        policy=policy,
        style=Markup(style),
        script=Markup(script),
        data=Markup(_inert(json.dumps(page_data(report_data), separators=(",", ":")))),
        details=Markup(_inert("\n".join(details))),
    )
    return page.encode()


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def _inert(json_text: str) -> str:
    """Escape "<" in JSON, so that nothing in it can end its script element."""
    return json_text.replace("<", "\\u003c")
