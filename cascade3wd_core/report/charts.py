"""The report's figures, each as SVG for the page and as PDF for papers."""

import contextlib
import io
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

MAX_LINES = 10  # As many as there are colours.
MAX_NAMED_CLASSES = 40
MAX_POINTS = 400

_STYLE: Any = {
    "text.parse_math": False,  # A class called $x^$ stays text.
    "svg.fonttype": "none",  # The viewer's fonts cover more scripts than Matplotlib's.
    "svg.hashsalt": "report",
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "legend.frameon": False,
}


class Chart(NamedTuple):
    name: str
    title: str
    svg: bytes
    pdf: bytes


@contextlib.contextmanager
def canvas(title: str, size: tuple[float, float] = (5.4, 3.5)) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        axes = Figure(size, layout="constrained").add_subplot()
        axes.set_title(title)  # Not in bold: embedding a second font doubles the time of a PDF.
        yield axes


def finish(name: str, axes: Axes) -> Chart:
    """Renders a canvas. Call it inside the `with`, where the style holds."""
    svg, pdf = io.BytesIO(), io.BytesIO()
    figure: Any = axes.figure
    figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")  # The layout is settled, and costs as much as drawing.
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Chart(name, axes.get_title("left"), svg.getvalue(), pdf.getvalue())


def lines(
    name: str,
    title: str,
    x_label: str,
    y_label: str,
    curves: Mapping[str, tuple[Any, Any]],
    marks: Mapping[str, tuple[float, float]] | None = None,
) -> Chart:
    """Named curves, and named points among them."""
    with canvas(title) as axes:
        for index, (label, (x, y)) in enumerate(curves.items()):
            shown = np.linspace(0, len(x) - 1, min(len(x), MAX_POINTS)).astype(int)
            style = ("." if len(x) <= 20 else "") + ("-" if index < MAX_LINES else ":")
            axes.plot(np.asarray(x)[shown], np.asarray(y)[shown], style, label=label, linewidth=1.3)
        for (label, point), marker in zip((marks or {}).items(), itertools.cycle("os^vDP*")):
            axes.plot(*point, marker, label=label)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.grid(alpha=0.25)
        if len(curves) > 1 or marks:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
        return finish(name, axes)


def printable(name: str, limit: int = 48) -> str:
    """A label of at most `limit` letters, without the control characters that SVG forbids."""
    text = "".join(letter if letter.isprintable() else "?" for letter in name)
    return text if len(text) <= limit else f"{text[: limit // 2 - 1]}…{text[-limit // 2 :]}"


def _short(name: str) -> str:
    """A long path keeps its last level, which says most."""
    return printable(name if len(name) <= 24 else name.rpartition("/")[2], 24)


def confusion(counts: np.ndarray, names: Sequence[str], groups: np.ndarray | None) -> Chart:
    """Row-normalised counts. `groups` must be sorted; each of several classes gets a frame."""
    side = float(np.clip(2.5 + 0.17 * len(names), 4.6, 9.5))
    with canvas("Confusion matrix", (side + 0.8, side)) as axes:
        shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(1)
        image = axes.imshow(shares, "Blues", PowerNorm(0.5, 0, 100), interpolation="none")
        axes.figure.colorbar(image, shrink=0.6, label="Share of the true class (%)")
        axes.set(xlabel="Predicted", ylabel="True")
        axes.set_xticks(range(len(names)), [*map(_short, names)], rotation=90)
        axes.set_yticks(range(len(names)), [*map(_short, names)])
        if groups is not None:
            for _, start, size in zip(*np.unique(groups, True, return_counts=True), strict=True):
                if size > 1:
                    corner = (start - 0.5, start - 0.5)
                    axes.add_patch(
                        Rectangle(corner, int(size), int(size), fill=False, ec="#d95f02")
                    )
        return finish("confusion", axes)


def stacked_bars(counts: np.ndarray, names: Sequence[str]) -> Chart:
    """Where the images of the weakest classes go, after the cascade paper's Figure 2."""
    shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(1)
    right, wrong = shares.diagonal(), shares * (1 - np.eye(len(names)))
    present = np.flatnonzero(counts.any(axis=1))
    shown = present[np.argsort(right[present], kind="stable")[:40]][::-1]
    rival = wrong.argmax(axis=1)[shown]
    first = wrong[shown, rival]
    with canvas("Where each class's images go", (6.6, 1.4 + 0.19 * len(shown))) as axes:
        places = np.arange(len(shown))
        axes.barh(places, right[shown], color="#9ecae1", label="right")
        axes.barh(places, first, left=right[shown], color="#d95f02", label="its main rival")
        rest = wrong.sum(axis=1)[shown] - first
        axes.barh(places, rest, left=right[shown] + first, color="#bdbdbd", label="others")
        for place in places[first > 0]:
            axes.text(101, place, _short(names[rival[place]]), va="center", color="#a34700")
        axes.set_yticks(places, [_short(names[index]) for index in shown])
        axes.set(xlabel="Share of test images (%)", xlim=(0, 100), ylim=(-0.6, len(shown) - 0.4))
        axes.figure.legend(loc="outside lower center", ncols=3)
        return finish("stacked_bars", axes)
