"""Prints the table of a results file, and plots it: `python report.py results.json [plot.png]`."""

import argparse
import json
import statistics
from pathlib import Path
from typing import TypedDict

OURS = "fa-mlir"
PEER_TITLES = {"cudnn": "cuDNN", "flash2": "FlashAttention-2", "flex": "FlexAttention"}


class Outcome(TypedDict, total=False):
    microseconds: float
    range: list[float]
    tflops: float
    rms_error: float
    failure: str


class Results(TypedDict):
    machine: dict[str, str]
    rounds: int
    peers: list[str]
    workloads: dict[str, dict[str, Outcome]]
    """By contender: `OURS`, the peers, and extra schedules under their text."""


def speedup(outcomes: dict[str, Outcome], name: str = OURS) -> float | None:
    """Returns the fastest peer's time over that of `name`, if both were timed."""
    times = {key: value["microseconds"] for key, value in outcomes.items() if "tflops" in value}
    peers = [time for key, time in times.items() if key in PEER_TITLES]
    return min(peers) / times[name] if peers and name in times else None


def _cell(value: float | None, digits: int, width: int = 10) -> str:
    return f"{'-' if value is None else f'{value:.{digits}f}':>{width}}"


def format_header(peers: list[str]) -> str:
    columns = "".join(f"{name:>10}" for name in [*peers, OURS, "TFLOP/s", "peer/ours"])
    return f"{'median, us':<16}{columns}"


def format_workload(name: str, outcomes: dict[str, Outcome], peers: list[str]) -> str:
    """Returns a row, then one for each extra schedule from the fastest, then the failures."""

    def our_cells(contender: str) -> str:
        outcome = outcomes[contender]
        times = _cell(outcome.get("microseconds"), 1) + _cell(outcome.get("tflops"), 0)
        return times + _cell(speedup(outcomes, contender), 3)

    peer_cells = "".join(_cell(outcomes[peer].get("microseconds"), 1) for peer in peers)
    lines = [f"{name:<16}{peer_cells}{our_cells(OURS)}"]
    extras = [key for key in outcomes if key not in (OURS, *peers) and "tflops" in outcomes[key]]
    for extra in sorted(extras, key=lambda key: outcomes[key]["microseconds"]):
        lines.append(f"{'':<{16 + len(peer_cells)}}{our_cells(extra)}  {extra}")
    for contender, outcome in outcomes.items():
        if "failure" in outcome:
            reason = outcome["failure"].partition("\n")[0]
            lines.append(f"  {contender} was not timed: {reason}")
    return "\n".join(lines)


def format_summary(results: Results) -> str:
    workloads = results["workloads"]
    ratios = {name: ratio for name in workloads if (ratio := speedup(workloads[name]))}
    if not ratios:
        return "no workload has a time both for us and for a peer"
    lowest = min(ratios, key=ratios.__getitem__)
    return (
        f"fastest peer / ours on {results['machine']['gpu']}, {len(ratios)} of {len(workloads)} "
        f"workloads: geometric mean {statistics.geometric_mean(ratios.values()):.3f}, "
        f"lowest {ratios[lowest]:.3f} ({lowest})"
    )


def plot(results: Results, path: Path) -> None:
    """Draws each contender's throughput on each workload."""
    from matplotlib.figure import Figure

    workloads = results["workloads"]
    contenders = [OURS, *results["peers"]]
    colours = {OURS: "#d55e00", "cudnn": "#0072b2", "flash2": "#56b4e9", "flex": "#999999"}
    figure = Figure(figsize=(max(6, 0.6 * len(workloads)), 4.2), layout="constrained")
    axes = figure.subplots()
    width = 0.8 / len(contenders)
    for index, name in enumerate(contenders):
        offset = (index + 0.5) * width - 0.4
        axes.bar(
            [position + offset for position in range(len(workloads))],
            [outcomes[name].get("tflops", 0) for outcomes in workloads.values()],
            width,
            label=PEER_TITLES.get(name, name),
            color=colours[name],
        )
    axes.set_xticks(range(len(workloads)), list(workloads), rotation=40, ha="right")
    axes.set(ylabel="TFLOP/s", title=f"Attention forward on {results['machine']['gpu']}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(contenders), frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=argparse.FileType())
    parser.add_argument("plot", type=Path, nargs="?")
    arguments = parser.parse_args()
    results: Results = json.load(arguments.results)
    print(format_header(results["peers"]))
    for name, outcomes in results["workloads"].items():
        print(format_workload(name, outcomes, results["peers"]))
    print(format_summary(results))
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
