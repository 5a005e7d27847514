"""Write a run's policy as a SavedModel, a TFLite file or an ONNX file."""

from collections.abc import Sequence

from rltf.cli.flags import Parser, add_run_flags, take_run, user_path
from rltf.workflows.export import FORMATS, check_request, export
from rltf.workflows.load import open_agent
from rltf.workflows.standalone import ACTION, STATE_IN, STATE_OUT


def run(arguments: Sequence[str]) -> None:
    parser = Parser("rltf export", "DIR --format FORMAT --out PATH [flags]", __doc__)
    add_run_flags(parser)
    parser.add_argument("--format", required=True, choices=FORMATS)
    parser.add_argument(
        "--out", required=True, type=user_path, metavar="PATH", help="the new file, or a SavedModel's new directory"
    )
    parser.add_argument(
        "--import", dest="imports", nargs="+", action="extend", metavar="NAME", help="the module of your agent class"
    )
    flags = parser.typed(arguments)
    format, path = flags.pop("format"), flags.pop("out")
    check_request(format, path)
    with open_agent(take_run(flags), **flags) as agent:
        policy, difference = export(agent, format, path)
    print(f"Wrote {path}, of step {agent.step:,}. Its actions are within {difference:.1g} of predict's.")
    batch = str(policy.batch or "batch")
    for name, (shape, dtype) in policy.inputs.items():
        print(f"  in   {name}: {dtype} [{', '.join([batch, *map(str, shape)])}]")
    print(f"  out  {ACTION}: [{', '.join([batch, *map(str, agent.environments.actions.space.shape)])}]")
    if STATE_IN in policy.inputs:
        print(f"  out  {STATE_OUT}: the next {STATE_IN}, which is zeros at an episode's start")
