"""The self-contained HTML report of a work directory."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import jinja2
import numpy as np

from deformstruct_jax.config import flatten_mapping
from deformstruct_jax.core.diagnostics import format_count, format_names
from deformstruct_jax.core.files import write_text
from deformstruct_jax.core.outputs import OutputGuard
from deformstruct_jax.evaluation.breakdown import MATCH_TIOU
from deformstruct_jax.plots.report_findings import build_findings, build_headlines
from deformstruct_jax.plots.report_media import MediaLink, build_media_links
from deformstruct_jax.plots.report_outcomes import compute_outcomes
from deformstruct_jax.plots.report_tables import build_detail_tables, build_main_table
from deformstruct_jax.plots.report_timelines import build_page_data, list_classes
from deformstruct_jax.plots.timeline_script import read_timeline_script
from deformstruct_jax.workdir.paths import REPORT_FILE
from deformstruct_jax.workdir.protection import is_version_1_report, list_protected_paths
from deformstruct_jax.workdir.results import RunResults, read_run_results

logger = logging.getLogger(__name__)

CURVE_POINTS = 200
_CURVE_ORDER = {"loss": -1, "gradient_norm": 1, "learning_rate": 1}
"""Sort keys: the total loss, then its terms (0), then optimizer statistics."""


class Curve(NamedTuple):
    name: str
    path: str
    """SVG path data in a 100 × 100 view box."""
    minimum: float
    maximum: float
    last_value: float


def _build_curves(log: Mapping[int, Mapping[str, Any]]) -> Iterator[Curve]:
    """Yield a curve per logged term, downsampled by averaging to at most `CURVE_POINTS` vertices."""
    series = defaultdict(list)
    for step, record in log.items():
        for name, value in record.items():
            if name != "seconds" and isinstance(value, int | float):
                series[name].append((step, value))
    for name, samples in sorted(series.items(), key=lambda item: _CURVE_ORDER.get(item[0], 0)):
        chunks = np.array_split(np.array(samples, float), min(len(samples), CURVE_POINTS))
        step, value = np.array([chunk.mean(axis=0) for chunk in chunks]).T
        minimum, maximum = value.min(), value.max()
        x = 100 * step / max(*log, 1)
        y = 100 * (maximum - value) / (maximum - minimum) if maximum > minimum else np.full_like(value, 50)
        vertices = " ".join(f"{vertex_x:.1f},{vertex_y:.1f}" for vertex_x, vertex_y in zip(x, y, strict=True))
        # The zero-length `h0` makes a path with one vertex visible.
        yield Curve(name.replace("_", " "), f"M{vertices}h0", minimum, maximum, samples[-1][1])


def write_report(
    workdir: str | Path,
    out: str | Path | None = None,
    overwrite: bool = False,
    *,
    data: str | Path | None = None,
) -> Path:
    """Write the report of a finished or running run to `out`, by default `workdir`/report.html.

    An existing `out` that is not an unedited report is replaced only if `overwrite` is true. `data` is the
    directory of the recordings, if they were moved apart from `workdir`.
    """
    workdir = Path(workdir)
    run, out = read_run_results(workdir), Path(out or workdir / REPORT_FILE)
    guard, is_recognized = OutputGuard(list_protected_paths(workdir), overwrite), is_version_1_report(out)
    guard.check_file(out, [".html", ".htm"], is_recognized)
    links = build_media_links(run.videos, out.parent, None if data is None else Path(data))
    if missing_names := _list_missing_media(links):
        logger.warning(
            "warning: the report cannot play %s, whose files were not found; pass their directory as --data",
            format_names(missing_names, limit=3),
        )
    html = _render_report(run, workdir.resolve().name, links)
    with guard.replace_file(out, is_recognized) as temporary_path:
        write_text(temporary_path, html)
    return out


def _list_missing_media(links: Mapping[str, MediaLink]) -> list[str]:
    return [name for name, link in links.items() if not link.url]


def _render_report(run: RunResults, name: str, links: Mapping[str, MediaLink]) -> str:
    run = replace(run, detections=run.training_detections | run.detections)
    classes = list_classes(run)
    outcomes = compute_outcomes(run, classes)
    page, main_outcomes = build_page_data(run, classes, outcomes, links), next(iter(outcomes), None)
    settings = dict(flatten_mapping(run.config))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("deformstruct_jax.plots"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals.update(zip=zip, format=format, format_count=format_count, urlencode=urlencode)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("report.html").render(
        name=name,
        run=run,
        findings=main_outcomes and build_findings(run, main_outcomes),
        headlines=build_headlines(run),
        main_table=build_main_table(run, main_outcomes),
        detail_tables=list(build_detail_tables(run, main_outcomes)),
        curves=list(_build_curves(run.log)),
        last_step=max(run.log, default=0),
        settings=settings,
        splits=list(dict.fromkeys(recording["split"] for recording in page["recordings"])),
        has_media=any(link.url for link in links.values()),
        missing_media_count=len(_list_missing_media(links)),
        match_tiou=MATCH_TIOU,
        page=page,
        timeline_script=read_timeline_script(),
    )
