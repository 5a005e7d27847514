"""GPUs, cores and threads, with TensorFlow's configuration and the machine mocked; and copies of an agent."""

import copy
import os
import pickle
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from rltf import UsageError, backend, distributed, machine
from rltf.distributed import Ranks
from rltf.workflows import jobs
from tests.support import SMALL_FLAGS, AgentFake, make, newest_checkpoint, run_python, start_python

SMALL, LARGE = (1, False, False, "graph", "float32"), (10**9, True, False, "graph", "float32")


class FakeConfig:
    """What rltf uses of `tf.config`, on a machine with three GPUs."""

    def __init__(self):
        self.threading = self.experimental = self
        self.visible, self.growing, self.limited = ["a", "b", "c"], set(), set()
        self.intra = self.inter = 0
        self.deterministic, self.tf32, self.started = False, True, False

    def change(self, **values):
        if self.started:
            raise RuntimeError("cannot be modified after being initialized")
        vars(self).update(values)

    def list_physical_devices(self, kind):
        return ["a", "b", "c"]

    def get_visible_devices(self, kind):
        return self.visible

    def set_visible_devices(self, gpu, kind):
        self.change(visible=[gpu])

    def get_logical_device_configuration(self, gpu):
        return ["a limit"] if gpu in self.limited else None

    def set_memory_growth(self, gpu, enable):
        assert enable and gpu not in self.limited
        self.change(growing=self.growing | {gpu})

    def enable_op_determinism(self):
        self.deterministic = True

    def enable_tensor_float_32_execution(self, enable):
        self.tf32 = enable

    def get_intra_op_parallelism_threads(self):
        return self.intra

    def get_inter_op_parallelism_threads(self):
        return self.inter

    def set_intra_op_parallelism_threads(self, count):
        self.change(intra=count)

    def set_inter_op_parallelism_threads(self, count):
        self.change(inter=count)


@pytest.fixture
def config(monkeypatch):
    fake = FakeConfig()
    monkeypatch.setattr(backend, "tf", SimpleNamespace(config=fake))
    return fake


def mock_machine(monkeypatch, cores=64, bound=64, groups=None):
    for name, text in ({"own": ""} | (groups or {})).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(machine, "OWN_GROUPS", Path("own"))
    monkeypatch.setattr(machine, "ALL_GROUPS", Path())
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(bound)), raising=False)


@pytest.mark.parametrize(("rank", "gpu"), list(enumerate("abca")))
def test_the_ranks_on_a_machine_take_its_gpus_in_turn(rank, gpu, config, monkeypatch):
    ranks = Ranks()
    ranks.on_this_machine, ranks.local_rank = 4, rank
    monkeypatch.setattr(distributed, "started_ranks", lambda: ranks)
    assert [backend.make_plan(*LARGE, 0).device for _ in range(2)] == ["/GPU:0"] * 2
    assert (config.visible, config.growing, config.deterministic, config.tf32) == ([gpu], {gpu}, True, False)


@pytest.mark.parametrize("variable", ["RLTF_JOB_SLOT", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"])
@pytest.mark.parametrize("started", [False, True])
def test_separate_runs_take_the_gpus_in_turn_even_if_tensorflow_has_started(variable, started, config, monkeypatch):
    monkeypatch.setenv(variable, "4")
    config.started = started
    device = backend.make_plan(*LARGE, 0).device
    assert config.visible[int(device.removeprefix("/GPU:"))] == "b"


def test_jobs_that_run_at_once_have_different_slots(monkeypatch, capsys):
    program = """
import os, pathlib, time
pathlib.Path("slot" + os.environ["RLTF_JOB_SLOT"]).touch()
while len(list(pathlib.Path().glob("slot*"))) < 2:
    time.sleep(0.01)
"""
    monkeypatch.setattr(jobs, "_PROGRAM", program)
    assert not any(jobs.run_commands({name: [] for name in "abcde"}, 2).values())
    assert sorted(path.name for path in Path().glob("slot*")) == ["slot0", "slot1"]


def test_a_small_model_reserves_no_gpu_and_the_users_choices_of_gpus_are_kept(config):
    config.limited = {"b"}
    assert backend.make_plan(*SMALL, 0).device == "/CPU:0"
    assert (config.visible, config.growing, config.deterministic) == (["a", "b", "c"], {"a", "c"}, False)
    config.visible = []
    assert backend.make_plan(*LARGE, 0).device == "/CPU:0"


def test_the_users_thread_counts_are_kept_unless_the_setting_asks_for_others(config):
    config.intra, config.inter = 7, 9
    assert (backend.make_plan(*SMALL, 0).threads, config.intra, config.inter) == (7, 7, 9)
    assert (backend.make_plan(*SMALL, 3).threads, config.intra, config.inter) == (3, 3, 9)


def test_thread_counts_in_tensorflows_variables_are_kept(config, monkeypatch):
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "7")
    monkeypatch.setenv("TF_NUM_INTEROP_THREADS", "9")
    assert (backend.make_plan(*SMALL, 0).threads, config.intra, config.inter) == (7, 0, 0)


@pytest.mark.parametrize(
    "groups",
    [
        {"own": "0::/pod/box\n", "pod/cpu.max": "250000 100000\n", "pod/box/cpu.max": "max 100000\n"},
        {
            "own": "3:cpu,cpuacct:/box\n",
            "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
            "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            "cpu,cpuacct/box/cpu.cfs_quota_us": "125000\n",
            "cpu,cpuacct/box/cpu.cfs_period_us": "50000\n",
        },
    ],
)
def test_thread_counts_follow_a_cpu_quota(groups, config, monkeypatch):
    mock_machine(monkeypatch, groups=groups)
    assert (backend.make_plan(*LARGE, 0).threads, config.inter) == (1, 2)
    assert "quota is 2.5 of the machine's 64" in machine.core_shortage(5)
    assert machine.core_shortage(2) is None


@pytest.mark.parametrize(
    ("limits", "said"),
    [
        ({"bound": 1}, "bound to 1 of the machine's 64. Give Open MPI's mpiexec --bind-to none"),
        ({"groups": {"own": "0::/\n", "cpu.max": "100000 100000\n"}}, "CPU quota is 1 of the machine's 64"),
        ({}, None),
        ({"cores": 1, "bound": 1}, None),
    ],
)
def test_a_run_says_what_keeps_it_from_the_machines_cores(limits, said, monkeypatch):
    mock_machine(monkeypatch, **limits)
    notes = make(AgentFake).train(20).console.notes
    assert [said in note for note in notes] == [True] * bool(said)


def test_the_runtime_holds_the_variables_that_choose_kernels(monkeypatch):
    plan = make(AgentFake).model.plan
    before = backend.describe_runtime(plan)
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "false")
    assert backend.describe_runtime(plan).items() - before.items() == {("TF_ENABLE_ONEDNN_OPTS", "false")}


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.deepcopy])
def test_copying_an_agent_names_the_way_to_do_it(duplicate):
    with pytest.raises(UsageError, match=r"agent\.save\(DIR\).*rltf\.load\(DIR\)"):
        duplicate(make(AgentFake))


FORKING = """
import os, signal, rltf
from rltf.agents import AgentPPO
from tests.support import SMALL_FLAGS, AgentFake, make, newest_checkpoint, run_python, start_python

agent = make(AgentPPO).train(40)
action = agent.predict([0, 0])[0]
for work in (agent.train, lambda: make(AgentPPO).train(), lambda: make(AgentPPO, model_dir="run")):
    if not os.fork():
        signal.alarm(30)
        try:
            assert (agent.predict([0, 0])[0] == action).all()
            work()
        except rltf.UsageError as error:
            print(error, flush=True)
        finally:
            os._exit(0)
    os.wait()
assert agent.train(40).step == 80 and not os.path.exists("run")
"""


@pytest.mark.slow
def test_a_forked_child_predicts_and_is_told_how_to_train():
    result = run_python("-c", FORKING)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count('multiprocessing.get_context("spawn")') == 3


@pytest.mark.slow
def test_under_open_mpi_the_signal_that_it_passes_on_stops_a_run_and_its_workers_cleanly(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "1")
    flags = [*SMALL_FLAGS, "--env", "CartPole-v1", "--env-workers", "1", "--save-freq", "0", "--model-dir", "run"]
    with start_python("-u", "-m", "rltf", "train", "dqn", *flags, start_new_session=True) as process:
        next(line for line in process.stdout if "return_mean" in line)
        os.killpg(process.pid, signal.SIGUSR1)
        errors = process.communicate(timeout=120)[1]
    assert process.returncode == 128 + signal.SIGUSR1, errors
    assert not newest_checkpoint("run").name.endswith("_step_0")
