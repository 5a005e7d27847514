"""Write a run's policy as a SavedModel, a TFLite file or an ONNX file."""

from collections.abc import Sequence
from pathlib import Path

from rltf.cli.flags import Parser
from rltf.runs.saved_run import SavedRun
from rltf.workflows.export import FORMATS, check_request, export
from rltf.workflows.load import open_agent
from rltf.workflows.standalone import ACTION, STATE_IN, STATE_OUT


def run(arguments: Sequence[str]) -> None:
    parser = Parser("rltf export", "DIR --format FORMAT --out PATH [flags]", __doc__)
    parser.add_argument("directory", metavar="DIR", help="the run's directory")
    parser.add_argument("--format", required=True, choices=FORMATS)
    parser.add_argument("--out", required=True, metavar="PATH", help="the new file, or for a SavedModel directory")
    parser.add_argument("--best", action="store_true", default=False, help="take the best checkpoint, not the newest")
    parser.add_argument(
        "--import",
        dest="imports",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="the module of your own agent class",
    )
    flags = parser.typed(arguments)
    format, path = flags.pop("format"), Path(flags.pop("out")).expanduser()
    check_request(format, path)
    with open_agent(SavedRun(flags.pop("directory"), best=flags.pop("best"), acting_only=True), **flags) as agent:
        policy, difference = export(agent, format, path)
    print(f"Wrote {path}, of step {agent.step:,}. Its actions are within {difference:.1g} of predict's.")
    batch = str(policy.batch or "batch")
    for name, (shape, dtype) in policy.inputs.items():
        print(f"  in   {name}: {dtype} [{', '.join([batch, *map(str, shape)])}]")
    print(f"  out  {ACTION}: [{', '.join([batch, *map(str, agent.environments.actions.space.shape)])}]")
    if STATE_IN in policy.inputs:
        print(f"  out  {STATE_OUT}: the next {STATE_IN}, which is zeros at an episode's start")
