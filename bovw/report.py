"""The bag of visual words' own sections of the report."""

import time
from pathlib import Path

import numpy as np
from matplotlib.patches import Rectangle

from bovw.classifier import read_model
from bovw.features import regions
from cascade3wd_core.cleaning import Doubts
from cascade3wd_core.data.dataset import Dataset
from cascade3wd_core.data.splits import TEST, UNUSED
from cascade3wd_core.report import charts, page, sections
from cascade3wd_core.report.parts import Section
from cascade3wd_core.results import Results
from cascade3wd_core.store.run import Run
from cascade3wd_core.tables import Table

# The paper's figures: a title, and the rows that each shows.
FIGURES = {
    "detectors": ("Figure 7. Detectors", ["sift", "surf", "mlre"]),
    "descriptors": ("Figure 8. Descriptors", ["surf", "surf_cvah", "mlre", "mlre_cvah"]),
    "pooling": (
        "Figure 9. Pooling",
        [
            *("surf", "surf_spm", "surf_dcrp", "surf_cvah", "surf_cvah_spm", "surf_cvah_dcrp"),
            *("mlre", "mlre_spm", "mlre_dcrp", "mlre_cvah", "mlre_cvah_spm", "proposed"),
        ],
    ),
}


def report(run: Run, dataset: Dataset, results: Results, doubts: Doubts, folder: Path) -> None:
    own = [_study(results)] if "curves" in results.tables else []
    own.append(_blend(run) if run.config.encoding == "fisher" else _keypoints(run, dataset))
    shared = sections.shared(dataset, results, doubts, _speed(run, dataset))
    page.write(run, results, [*shared, *own], folder)


def _speed(run: Run, dataset: Dataset) -> float:
    model, rows, start = read_model(run), dataset.rows(TEST)[:32], time.perf_counter()
    model.judge(dataset.pixels.arrays[0], rows)
    return len(rows) / (time.perf_counter() - start)


def _study(results: Results) -> Section:
    tables = results.tables
    words = [int(column) for column in tables["curves"].columns[1:]]
    curves = {row["variant"]: (words, [*row.values()][1:]) for row in tables["curves"].rows}
    figures = [
        charts.lines(name, title, "Words", "Accuracy (%)", {row: curves[row] for row in rows})
        for name, (title, rows) in FIGURES.items()
    ]
    text = "The paper's figures are for its own data, PI100."
    return Section(
        "The paper's study", text, [tables["methods"], tables["claims"], *figures, tables["curves"]]
    )


def _blend(run: Run) -> Section:
    weights = read_model(run).machine.weights.tolist()
    table = Table.of_columns("", {"channel": ["gradients", "colour", "shape"], "weight": weights})
    return Section(
        "Channels", "Weights chosen by leaving out one training photo at a time.", [table]
    )


def _keypoints(run: Run, dataset: Dataset) -> Section:
    image = np.asarray(dataset.pixels.arrays[0][np.argmax(dataset.splits != UNUSED)])
    keypoints = regions.extract(image[None], run.config.detector, run.config.wavelet, ()).keypoints
    height, width = image.shape[:2]
    with charts.canvas("Keypoints and DCRP blocks", (5.2, 4.2)) as axes:
        axes.imshow(image, extent=(0, 1, 1, 0), aspect=height / width)
        for level, scale in enumerate(regions.SCALES[run.config.detector]):
            y, x = (c[keypoints.level == level] + 0.5 for c in (keypoints.y, keypoints.x))
            style = {"facecolors": "none", "edgecolors": f"C{level}", "label": f"σ = {scale:.1f}"}
            axes.scatter(x / width, y / height, 5 * scale**2, **style)  # type: ignore[arg-type]
        axes.add_patch(Rectangle((0.25, 0.25), 0.5, 0.5, fill=False, edgecolor="crimson"))
        diagonals = [((x, 0.25 + x / 2), (y, 0.25 + y / 2)) for x in (0, 1) for y in (0, 1)]
        for xs, ys in [((0.5, 0.5), (0.25, 0.75)), ((0.25, 0.75), (0.5, 0.5)), *diagonals]:
            axes.plot(xs, ys, color="crimson", linewidth=1)
        axes.set_axis_off()
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), labelspacing=1.2)
        chart = charts.finish("keypoints", axes)
    return Section("What the model sees", "The first photo.", [chart])
