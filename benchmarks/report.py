"""Turn saved results into Markdown fragments, DOCS/benchmarks/*.md, and DOCS/images/benchmarks.png.

There is a fragment for each suite, summary.md for the setting and the means, and losses.md for
every case that a peer wins. They have no headings, so a page can include them at any depth.

For the results of another machine, give --prefix. It is put before the name of each file, so the
first machine's stay as they are, and each fragment then starts with the setting.
"""

import argparse
import re
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks import results
from benchmarks.results import FITS, LONG_FIT, OURS, SERIAL, TARGETS

CHARTED = {
    "dense": ("Large", "#0072b2"),
    "medium": ("Medium", "#009e73"),
    "others": ("Noisy, regression, nu, sparse, dot", "#e69f00"),
    "small": ("Small", "#56b4e9"),
    "tiny": ("Tiny, many classes", "#d55e00"),
    "search": ("Search with DualSVCCV", "#cc79a7"),
}


def _cell(value):
    if isinstance(value, bool):
        return "yes" if value else "**no**"
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else " ".join(str(value).replace("|", r"\|").split())


def _ratio(ratio):
    return ratio and f"{_cell(float(ratio))}×"


def _markdown(records):
    """A table from dicts, without the columns that are empty throughout."""
    columns = list(dict.fromkeys(k for r in records for k, v in r.items() if v is not None))
    lines = [columns, ["---"] + ["--:"] * (len(columns) - 1)]
    lines += [[_cell(record.get(column)) for column in columns] for record in records]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _record(row):
    violations = {name: f"{value:.1e}" for name, value in row.violations.items()}
    ours = violations.pop(OURS, None)
    return {
        "Workload": row.name,
        **{f"{name} (s)": seconds for name, seconds in row.seconds.items()},
        "Ratio": _ratio(row.ratio),
        "Violation": f"**{ours} > tol**" if ours and row.failed else ours,
        "Peers' violations": " / ".join(violations.values()) or None,
        **row.facts,
        "Error": row.error,
    }


def tables(rows):
    titles = dict.fromkeys(row.table for row in rows)
    return "\n".join(
        f"**{title}**\n\n{_markdown([_record(row) for row in rows if row.table == title])}"
        for title in titles
    )


def _means(label, group):
    worst = min(group, key=lambda row: row.ratio)
    return {
        "Speed over the best peer": label,
        "Cases": len(group),
        "Geometric mean": _ratio(geometric_mean(row.ratio for row in group)),
        "Worst case": f"{_ratio(worst.ratio)} ({worst.name})",
    }


def summary(rows, with_targets=False):
    """The mean and the worst ratio of each group, the serial share, and any failures."""
    fits = [row for row in rows if row.target in FITS and row.ratio]
    records = [_means("**fit, all sizes and kinds**", fits)] if fits else []
    for key, target in TARGETS.items():
        if group := [row for row in rows if row.target == key and row.ratio]:
            records.append(_means(target.label, group))
            if with_targets:
                least = f"{target.mean or '-'} / {target.worst or '-'}"
                records[-1] |= {"Target": least, "Met": target.is_met(group)}
    parts = [_markdown(records)] if records else []
    if shares := {row.name: row.facts[SERIAL] for row in rows if row.target == "threads"}:
        worst = max(shares, key=shares.get)
        parts.append(
            f"The share of a one-thread fit over {LONG_FIT} s that 16 threads cannot split has a "
            f"median of {median(shares.values()):.0f}% and a maximum of {shares[worst]:.0f}% "
            f"({worst}).\n"
        )
    if failed := [f"{row.name} ({row.table})" for row in rows if row.failed]:
        parts.append(f"**Failed, so these times do not count:** {'; '.join(failed)}.\n")
    return "\n".join(parts)


def losses(rows):
    """A table of the cases that a peer wins."""
    lost = sorted((row for row in rows if (row.ratio or 1) < 1), key=lambda row: row.ratio)
    records = [{"Table": r.table, "Workload": r.name, "Ratio": _ratio(r.ratio)} for r in lost]
    return _markdown(records) if records else "No peer wins a case.\n"


def chart(rows, caption):
    """Bars of the ratio to the best peer: training on the left, batch prediction on the right."""
    from matplotlib.figure import Figure

    rows = [row for row in rows if row.ratio and not row.failed]
    fits = [row for key in CHARTED for row in rows if row.target == key]
    if not fits:
        return None
    predictions = {row.name: row.ratio for row in rows if row.table == "Batch predict"}
    panels = {"Fit": {row.name: row.ratio for row in fits}, "Predict a batch": predictions}
    ratios = [ratio for panel in panels.values() for ratio in panel.values()]
    figure = Figure(figsize=(9, 2 + 0.21 * len(fits)), dpi=150, layout="constrained")
    figure.subplots(1, 2, sharey=True)
    for axes, (title, panel) in zip(figure.axes, panels.items(), strict=True):
        for place, row in enumerate(fits):
            if ratio := panel.get(row.name):
                label, colour = CHARTED[row.target]
                axes.barh(place, ratio - 1, left=1, color=colour, label=label)
                text = f" {ratio:.1f}×" if ratio < 10 else f" {ratio:.0f}×"
                axes.text(max(ratio, 1), place, text, va="center", size=8)
        axes.set(title=title, xscale="log")
        ticks = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500]
        axes.set_xticks(ticks, [f"{tick}×" for tick in ticks], size=9)
        axes.set_yticks(range(len(fits)), [row.name for row in fits], size=9)
        axes.set(xlim=(min(1, *ratios) * 0.9, max(1, *ratios) * 1.7), ylim=(len(fits) - 0.4, -0.6))
        axes.minorticks_off()
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(
        legend.values(), legend, loc="outside lower center", ncols=3, frameon=False, fontsize=9
    )
    figure.suptitle(f"skkernel's speed over the faster of LIBSVM and oneDAL\n{caption}", size=11)
    return figure


def _caption(settings):
    """The processors, and the caveats that the settings have in bold."""
    processors = [setting.partition(". Python")[0] for setting in settings]
    caveats = re.findall(r"\*\*(.+?)\*\*", " ".join(settings))
    return "; ".join(dict.fromkeys(processors + caveats))


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks.report", description=__doc__)
    parser.add_argument("file", type=Path, help="results from python -m benchmarks --save")
    parser.add_argument("--docs", type=Path, default=Path("docs"), help="default: docs")
    parser.add_argument("--prefix", default="", help="such as h100-, for another machine's results")
    args = parser.parse_args(argv)
    suites, settings = results.load(args.file)
    everything = [row for rows in suites.values() for row in rows]
    preface = "".join(
        f"{setting}\n\n" if len(settings) == 1 else f"For {', '.join(names)}: {setting}\n\n"
        for setting, names in settings.items()
    )
    fragments = {suite: tables(rows) for suite, rows in suites.items() if rows}
    fragments |= {"summary": summary(everything), "losses": losses(everything)}
    for folder in "benchmarks", "images":
        (args.docs / folder).mkdir(parents=True, exist_ok=True)
    for name, text in fragments.items():
        path = args.docs / "benchmarks" / f"{args.prefix}{name}.md"
        path.write_text(preface + text if args.prefix or name == "summary" else text, "utf-8")
    if figure := chart(everything, _caption(settings)):
        figure.savefig(args.docs / "images" / f"{args.prefix}benchmarks.png")


if __name__ == "__main__":
    main()
