"""Run one job over TCP between two network namespaces, kill a rank, and restore it. It needs root, and iproute2."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from bench import kill
from bench.harness import BENCH
from bench.parallel import MPIEXEC, print_all_reduce

HOSTS = {"10.213.0.1": f"rltf-a-{os.getpid()}", "10.213.0.2": f"rltf-b-{os.getpid()}"}
LINK = "link0"
RUN = (
    "sac --env Pendulum-v1 --no-preset --hidden 32 32 --batch-size 32 --n-envs 2 --env-workers 1 --max-steps 4000 "
    "--save-freq 500 --log-freq 500 --eval-freq 2000 --eval-episodes 1 --final-episodes 0"
)


def ip(words: str) -> str:
    return subprocess.run(["ip", *words.split()], check=True, stdout=subprocess.PIPE, text=True).stdout


@contextlib.contextmanager
def two_hosts(folder: Path) -> Iterator[list[str]]:
    """Two namespaces that reach only each other, and the mpiexec command that starts a rank in each."""
    first, second = HOSTS.values()
    with contextlib.ExitStack() as cleanup:
        for name in HOSTS.values():
            ip(f"netns add {name}")
            cleanup.callback(ip, f"netns delete {name}")
        ip(f"link add {LINK} netns {first} type veth peer name {LINK} netns {second}")
        for address, name in HOSTS.items():
            for words in (f"address add {address}/24 dev {LINK}", f"link set {LINK} up", "link set lo up"):
                ip(f"-n {name} {words}")
        while not all("state UP" in ip(f"-n {name} link show {LINK}") for name in HOSTS.values()):
            time.sleep(0.1)
        shell = folder / "remote-shell"  # in the place of rsh: host, then command
        cases = " ".join(f"{address}) name={name};;" for address, name in HOSTS.items())
        shell.write_text(f'#!/bin/sh\ncase "$1" in {cases} esac\nshift\nexec ip netns exec "$name" sh -c "$*"\n')
        shell.chmod(0o700)
        tcp_only = "-genv MPIR_CVAR_NOLOCAL 1 -genv MPIR_CVAR_CH4_NETMOD ofi -genv FI_PROVIDER tcp"
        options = f"-n 2 -hosts {','.join(HOSTS)} -iface {LINK} -launcher rsh {tcp_only} -genv FI_TCP_IFACE {LINK}"
        yield ["ip", "netns", "exec", first, MPIEXEC, *options.split(), "-launcher-exec", str(shell)]


def sent_bytes() -> int:
    name = next(iter(HOSTS.values()))
    return int(ip(f"netns exec {name} cat /sys/class/net/{LINK}/statistics/tx_bytes"))


def main() -> None:
    with tempfile.TemporaryDirectory() as name, two_hosts(folder := Path(name)) as launch:

        def train(*arguments: object) -> subprocess.Popen[str]:
            command = [*launch, sys.executable, "-m", "rltf", "train", *map(str, arguments)]
            return subprocess.Popen(
                command, cwd=BENCH.parent, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
            )

        kill.finish(train(*RUN.split(), "--model-dir", folder / "unbroken"))
        print(f"An unbroken run sent {sent_bytes() / 1e6:.0f} MB from the first host to the second.")
        job = train(*RUN.split(), "--model-dir", folder / "run")
        kill.wait_until(lambda: any(folder.glob("run/checkpoints/*_step_25??")), job)
        everyone = psutil.Process(job.pid).children(recursive=True)
        (second,) = (process for process in everyone if process.environ().get("PMI_RANK") == "1")
        second.kill()
        start = time.perf_counter()
        job.communicate(timeout=60)
        seconds = time.perf_counter() - start
        left = [process for process in psutil.wait_procs(everyone, timeout=10)[1] if process.status() != "zombie"]
        print(f"With rank 1 killed, the job ended in {seconds:.1f} s, with status {job.returncode}.")
        print(f"{len(left)} of its {len(everyone)} processes stayed.")
        kill.finish(train("sac", "--restore", folder / "run"))
        different = kill.differences(folder / "unbroken", folder / "run")
        print(f"Restored, it differs from the unbroken run in {different or 'nothing'}.\n")
        print_all_reduce(launch)
    sys.exit(bool(different or left or not job.returncode))


if __name__ == "__main__":
    main()
