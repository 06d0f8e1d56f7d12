"""Prints the last run of `python -m bench` as the table of docs/performance.md, and draws docs/speed.png."""

import json
from pathlib import Path

from matplotlib.figure import Figure

from .cases import CASES
from .common import PEERS
from .limit import compute_min_time, measure_machine

HEADLINES = {
    "codebook": "Large codebooks",
    "em": "EM",
    "latent": "Latent classes",
    "lloyd": "Lloyd",
    "default": "Default settings",
    "classify": "Fit and predict",
}


def draw_chart(ratios):
    figure = Figure(figsize=(8, 0.23 * len(ratios) + 0.8), layout="constrained")
    ax = figure.add_subplot()
    for kind, title in HEADLINES.items():
        if not (names := [name for name in ratios if name.startswith(kind)]):
            continue
        labels = [name.split("-", 1)[1].replace("_dithered", "").replace("-", " ") for name in names]
        positions = [list(ratios).index(name) for name in names]
        ax.bar_label(
            ax.barh(positions, [ratios[name] - 1 for name in names], left=1, label=title),
            [f"{ratios[name]:.1f}x" for name in names],
            padding=3,
            fontsize=8,
        )
        ax.set_yticks(
            [*ax.get_yticks()[: positions[0]], *positions], [*ax.get_yticklabels()[: positions[0]], *labels], fontsize=8
        )
    ax.set(
        xscale="log",
        xlim=(1, 1.5 * max(ratios.values())),
        ylim=(len(ratios) - 0.4, -0.6),
        xlabel="times as fast as the fastest peer",
    )
    ax.set_xticks([1, 2, 3, 5, 10, 20, 50], ["1", "2", "3", "5", "10", "20", "50"])
    ax.legend(loc="center right")
    figure.savefig("docs/speed.png", dpi=110)


def main():
    paths = {library: Path(f".benchmarks/{library}.json") for library in ("mixwell", *PEERS)}
    results = {library: json.loads(path.read_text()) for library, path in paths.items() if path.exists()}
    mixwell_results, ratios, (flops, bandwidth) = results.pop("mixwell"), {}, measure_machine()
    print(f"{flops / 1e9:.0f} GFLOP/s in float64, {bandwidth / 1e9:.0f} GB/s\n")
    print(
        "| Case | Time | Fastest peer | Ratio | Target | Objective: mixwell; peer | Peak MB | Fraction of limit |\n"
        + "|---" * 8
        + "|"
    )
    for case in CASES:
        peers = [(by_case[case.name]["time"], library) for library, by_case in results.items() if case.name in by_case]
        if case.name not in mixwell_results or not peers:
            continue
        run, (seconds, peer) = mixwell_results[case.name], min(peers)
        ratio, limit = seconds / run["time"], compute_min_time(case.name, run["input_bytes"], flops, bandwidth)
        cells = [
            case.name,
            f"{1e3 * run['time']:.4g} ms",
            peer,
            f"{ratio:.2f}",
            f"{case.target_ratio}" + ", missed" * (ratio < case.target_ratio),
        ]
        cells += [
            f"{run['objective']:.6g}; {results[peer][case.name]['objective']:.6g}",
            f"{run['peak_bytes'] / 1e6:.0f}",
        ]
        print(f"| {' | '.join(cells)} | {'' if limit is None else format(limit / run['time'], '.0%')} |")
        if case.name.split("-")[0] in HEADLINES:
            ratios[case.name] = ratio
    draw_chart(ratios)


if __name__ == "__main__":
    main()
