"""Draw learning curves, one for each group of runs that differ only in their seeds."""

from collections.abc import Sequence

from rltf.cli.flags import Parser
from rltf.runs.results import LOGS
from rltf.workflows.plot import plot


def run(arguments: Sequence[str]) -> None:
    parser = Parser("rltf plot", "DIR... --out FILE [flags]", __doc__)
    parser.add_argument("paths", nargs="+", metavar="DIR", help="runs, or directories that hold runs")
    parser.add_argument("--out", required=True, metavar="FILE", help="a .png, .pdf, .svg or .jpg to write")
    parser.add_argument("--y", nargs="+", metavar="COLUMN", help="a panel for each of these (default: return_mean)")
    parser.add_argument("--x", choices=("step", "time"), help="the horizontal axis (default: step)")
    parser.add_argument("--log", choices=LOGS, help="the file to read (default: the first that has the column)")
    parser.add_argument("--labels", nargs="+", metavar="TEXT", help="a name for each group, in their order")
    flags = parser.typed(arguments)
    plot(**flags)
    print(f"Wrote {flags['out']}")
