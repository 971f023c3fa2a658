"""Prints the table of a results file, and plots it: `python report.py results.json [plot.png]`."""

import argparse
import json
import statistics
from collections.abc import Container
from pathlib import Path
from typing import NotRequired, TypedDict

NAME_WIDTH = 22
PLOT_COLUMNS = 24
OURS = "fa-mlir"
PAGED = "pages of "
PEER_TITLES = {
    "flash3": "FlashAttention-3",
    "flash4": "FlashAttention-4",
    "flashinfer": "FlashInfer",
    "cudnn": "cuDNN",
    "flash2": "FlashAttention-2",
    "efficient": "Efficient SDPA",
    "flex": "FlexAttention",
}


class Outcome(TypedDict, total=False):
    microseconds: float
    range: list[float]
    tflops: float
    terabytes_per_second: float
    """Of Q, K and V, if the workload is bound by memory."""
    rms_error: float
    note: str
    """Our plan, or how a peer departs from the workload."""
    failure: str


class Results(TypedDict):
    machine: dict[str, str]
    rounds: int
    peers: list[str]
    plain_read: NotRequired[float]
    """In TB/s."""
    groups: dict[str, dict[str, dict[str, Outcome]]]
    """By group, workload and contender: `OURS`, the peers, and our other variants."""


def rows(results: Results) -> dict[str, dict[str, Outcome]]:
    """Returns the workloads of every group."""
    return {name: row for group in results["groups"].values() for name, row in group.items()}


def speedup(
    outcomes: dict[str, Outcome], name: str = OURS, among: Container[str] = PEER_TITLES
) -> float | None:
    """Returns the fastest peer's time over that of `name`, if both were timed."""
    times = {key: value["microseconds"] for key, value in outcomes.items() if "tflops" in value}
    peers = [time for key, time in times.items() if key in among]
    return min(peers) / times[name] if peers and name in times else None


def _cell(value: float | None, digits: int, width: int = 11) -> str:
    return f"{'-' if value is None else f'{value:.{digits}f}':>{width}}"


def format_header(results: Results) -> str:
    titles = [*results["peers"], OURS, "TFLOP/s", "TB/s", "of a read", "peer/ours"]
    return f"{'median, us':<{NAME_WIDTH}}" + "".join(f"{title:>11}" for title in titles)


def format_workload(name: str, outcomes: dict[str, Outcome], results: Results) -> str:
    """Returns a row, then one for each of our other variants, then the notes and failures."""
    peers, default = results["peers"], outcomes[OURS].get("microseconds")

    def our_cells(contender: str) -> str:
        outcome = outcomes[contender]
        rate = outcome.get("terabytes_per_second")
        cells = (
            _cell(outcome.get("microseconds"), 1),
            _cell(outcome.get("tflops"), 0),
            _cell(rate, 2),
            _cell(None if rate is None else rate / results["plain_read"], 3),
            _cell(speedup(outcomes, contender), 3),
        )
        return f"{''.join(cells)}  {outcome.get('note', '')}"

    def order(contender: str) -> float:
        """Keeps the page sizes as they come, and puts the rest after them from the fastest."""
        return 0 if contender.startswith(PAGED) else outcomes[contender]["microseconds"]

    peer_cells = "".join(_cell(outcomes.get(peer, {}).get("microseconds"), 1) for peer in peers)
    lines = [f"{name:<{NAME_WIDTH}}{peer_cells}{our_cells(OURS)}"]
    others = [key for key in outcomes if key not in (OURS, *peers) and "tflops" in outcomes[key]]
    for other in sorted(others, key=order):
        time = outcomes[other]["microseconds"]
        change = f" ({time / default - 1:+.1%}, {time - default:+.1f} us)" if default else ""
        lines.append(f"{'':<{NAME_WIDTH + len(peer_cells)}}{our_cells(other)}: {other}{change}")
    for contender, outcome in outcomes.items():
        if "failure" in outcome:
            reason = outcome["failure"].partition("\n")[0]
            lines.append(f"  {contender} was not timed: {reason}")
        elif contender in peers and "note" in outcome:
            lines.append(f"  {contender} {outcome['note']}")
    return "\n".join(lines)


def _format_group(
    group: str, workloads: dict[str, dict[str, Outcome]], among: Container[str] = PEER_TITLES
) -> str:
    ratios = {name: ratio for name in workloads if (ratio := speedup(workloads[name], OURS, among))}
    if not ratios:
        return f"  {group}: no workload has a time both for us and for a peer"
    lowest = min(ratios, key=ratios.__getitem__)
    return (
        f"  {group}, {len(ratios)} of {len(workloads)} workloads: "
        f"geometric mean {statistics.geometric_mean(ratios.values()):.3f}, "
        f"lowest {ratios[lowest]:.3f} ({lowest})"
    )


def format_summary(results: Results) -> str:
    lines = [f"fastest peer / ours on {results['machine']['gpu']}"]
    lines += [_format_group(*group) for group in results["groups"].items()]
    if variants := results["groups"].get("variant"):
        lines.append(_format_group("variant against FlexAttention alone", variants, ["flex"]))
    if "plain_read" in results:
        lines.append(f"a plain read of 2 GiB runs at {results['plain_read']:.2f} TB/s")
    return "\n".join(lines)


def plot(results: Results, path: Path) -> None:
    """Draws each contender's throughput on each workload, with a panel for each group."""
    from matplotlib.figure import Figure

    groups = results["groups"]
    contenders = [OURS, *results["peers"]]
    palette = "#d55e00 #009e73 #8fd3b6 #cc79a7 #0072b2 #56b4e9 #444444 #999999"
    colours = dict(zip((OURS, *PEER_TITLES), palette.split(), strict=True))
    widths = [len(workloads) + 2 for workloads in groups.values()]
    lines: list[list[int]] = [[]]
    for width in widths:
        if sum(lines[-1]) + width > max(PLOT_COLUMNS, *widths):
            lines.append([])
        lines[-1].append(width)
    figure = Figure(figsize=(0.5 * PLOT_COLUMNS, 1 + 3.2 * len(lines)), layout="constrained")
    panels = [
        axes
        for part, line in zip(figure.subfigures(len(lines), squeeze=False).flat, lines, strict=True)
        for axes in part.subplots(1, len(line), width_ratios=line, squeeze=False).flat
    ]
    bar = 0.8 / len(contenders)
    for axes, (group, workloads) in zip(panels, groups.items(), strict=True):
        in_bytes = all("terabytes_per_second" in row[OURS] for row in workloads.values())
        rate = "terabytes_per_second" if in_bytes else "tflops"
        for index, name in enumerate(contenders):
            offset = (index + 0.5) * bar - 0.4
            axes.bar(
                [position + offset for position in range(len(workloads))],
                [outcomes.get(name, {}).get(rate, 0) for outcomes in workloads.values()],
                bar,
                label=PEER_TITLES.get(name, name),
                color=colours[name],
            )
        axes.set_xticks(range(len(workloads)), list(workloads), rotation=40, ha="right")
        axes.set(ylabel="TB/s" if in_bytes else "TFLOP/s", title=group)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"Attention forward on {results['machine']['gpu']}")
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=len(contenders), frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=argparse.FileType())
    parser.add_argument("plot", type=Path, nargs="?")
    arguments = parser.parse_args()
    results: Results = json.load(arguments.results)
    print(format_header(results))
    for name, outcomes in rows(results).items():
        print(format_workload(name, outcomes, results))
    print(format_summary(results))
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
