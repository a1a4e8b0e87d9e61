"""Shows a model's grades as tables and plots."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from eval_packs import Grades, Metric
from prism_cli.output import print_table, results
from prism_services.reporting.intervals import metric_interval

TITLES = {
    "g1": "bits per byte (lower is better)",
    "g2": "benchmarks",
    "g3": "recall",
    "g4": "reasoning",
    "g5": "long context",
    "g6": "sample efficiency (lower is better)",
    "g7": "inference",
    "g8": "stability",
}


def print_grades(grades: Grades) -> None:
    by_group = itertools.groupby(grades.metrics.items(), lambda m: m[0].removeprefix("org.")[:2])
    for group, metrics in by_group:
        print_table(
            ["metric", "value", "95% interval", "chance", "clusters", "note"],
            (_row(key, metric, grades.chance.get(key)) for key, metric in metrics),
            title=f"{group.upper()}: {TITLES[group]}",
        )
    results.print(f"Check for memorised answers: {grades.mirror_defence.reason}.", soft_wrap=True)
    for group, penalty in grades.mirror_defence.penalties.items():
        results.print(f"Penalty for memorised answers on {group.upper()}: {penalty:.3f}")
    if grades.partial_groups:
        results.print(
            f"OUT OF TIME in {', '.join(grades.partial_groups)}: what is left counts as wrong."
        )


def _row(key: str, metric: Metric, chance: float | None) -> list[object]:
    bounds = metric_interval(metric)
    return [
        key,
        f"{metric.value:.4g}",
        bounds and "{:.3f} to {:.3f}".format(*bounds),
        None if chance is None else f"{chance:.3f}",
        len(metric.clusters) or None,
        metric.censored and f"censored: {metric.censored}",
    ]


def write_plots(grades: Grades, folder: Path) -> list[Path]:
    """Writes each plot for which the grades have data, and returns the paths."""
    written = []
    if curve := grades.probe_curve:
        points = [(point.bytes_seen, point.probe_bits_per_byte) for point in curve]
        labels = ("bytes trained on", "held-out bits per byte")
        written.append(_plot(folder / "learning-curve.png", points, labels, base=10, top=None))
    if by_length := grades.accuracy_by_length:
        labels = ("prompt length in tokens", "accuracy on RULER and BABILong")
        path = folder / "accuracy-by-length.png"
        written.append(_plot(path, sorted(by_length.items()), labels, base=2, top=1))
    return written


def _plot(
    path: Path,
    points: Sequence[tuple[float, float]],
    labels: tuple[str, str],
    *,
    base: int,
    top: float | None,
) -> Path:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*points, strict=True), marker="o")
    axes.set_xscale("log", base=base)
    axes.set(xlabel=labels[0], ylabel=labels[1], ylim=(0, top))
    axes.grid(alpha=0.3)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)
    return path
