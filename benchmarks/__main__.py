"""Time skkernel beside its peers, check every answer, and print Markdown tables.

The peers are scikit-learn (LIBSVM) and scikit-learn-intelex (oneDAL) with float64 and with float32
input, all with cache_size=4000. skkernel gets float64 and its default settings. The command fails
if one of our models has a KKT violation above tol, predicts other labels than its float64 decision
values give, or raises an error.

Run it on an idle machine, with OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE unset. The format of the
data folder is in benchmarks/data.py, and the timing rule in benchmarks/measure.py.
"""

import argparse
import sys
import time
import traceback
import warnings
from pathlib import Path

from benchmarks import report, results
from benchmarks.data import Source
from benchmarks.measure import LIBSVM
from benchmarks.results import LARGE_FITS, Row
from benchmarks.suites import SUITES


def parse(argv):
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="suite", help=f"{', '.join(SUITES)} (default: all)")
    add("--data", type=Path, metavar="FOLDER", help="real data sets (default: generated ones)")
    add("--only", nargs="+", metavar="NAME", help="run only these workloads; put it after suites")
    add("--rows", type=int, help="use at most this many rows, for a quick trial")
    add("--without", choices=[LIBSVM], help=f"leave it out of {LARGE_FITS}")
    add("--save", type=Path, metavar="FILE", help="merge the results into this JSON file")
    add("--list", action="store_true", help="name the workloads and stop")
    args = parser.parse_args(argv)
    args.suites = args.suites or list(SUITES)
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"unknown suites {sorted(unknown)}; choose from {', '.join(SUITES)}")
    if unknown := set(args.only or ()).difference(*(SUITES[suite] for suite in args.suites)):
        parser.error(f"these suites have no workloads {sorted(unknown)}; see --list")
    if args.data and not args.data.is_dir():
        parser.error(f"{args.data} is not a folder")
    return args


def run(name, workload, source):
    """The workload's rows. An error becomes a failed row, so that a long run goes on."""
    rows, start = [], time.perf_counter()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*probability.*deprecated", FutureWarning)
            warnings.filterwarnings("ignore", ".*edge of the grid")
            for row in workload(name, source):
                rows.append(row)
    except Exception as error:
        traceback.print_exc()
        rows.append(Row("Errors", name, error=repr(error)))
    ratios = "".join(f" {row.ratio:.2f}×" for row in rows if row.ratio)
    print(f"{name} ({time.perf_counter() - start:.0f} s){ratios}", file=sys.stderr, flush=True)
    return rows


def main(argv=None):
    args = parse(argv)
    if args.list:
        print("\n".join(f"{suite}: {' '.join(SUITES[suite])}" for suite in args.suites))
        return 0
    source, everything = Source(args.data, args.rows, args.without), []
    setting = results.describe_setting(source)
    print(setting, end="\n\n", flush=True)
    for suite in args.suites:
        rows = []
        for name, workload in SUITES[suite].items():
            if args.only is None or name in args.only:
                rows += (new := run(name, workload, source))
                if args.save:
                    results.save(args.save, suite, name, setting, new)
        if rows:
            print(f"## {suite}\n\n{report.tables(rows)}", flush=True)
        everything += rows
    print(f"## Targets\n\n{report.summary(everything, with_targets=True)}")
    print(f"## Where a peer wins\n\n{report.losses(everything)}")
    return int(any(row.failed for row in everything))


if __name__ == "__main__":
    sys.exit(main())
