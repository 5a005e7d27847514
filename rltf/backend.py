"""TensorFlow, imported quietly on first use, and the choice of how it runs a model."""

import contextlib
import functools
import gc
import os
import platform
import re
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from rltf.distributed import local_index, world
from rltf.errors import UsageError
from rltf.machine import usable_cores

Engine = Literal["xla", "graph", "eager"]
Precision = Literal["float32", "bfloat16"]

# A model is small up to this many multiplications in a forward pass of one batch. The overhead of each operation then
# outweighs its arithmetic, and XLA on one core beats the plain graph on two.
SMALL_WORK = 7_000_000
MAX_THREADS = 4  # the default limit on TensorFlow's intra-op threads, and on its inter-op threads

# The environment variables that choose among kernels, and so change the last bits of results.
KERNEL_VARIABLES = (
    *("TF_ENABLE_ONEDNN_OPTS", "TF_ENABLE_ZENDNN_OPTS", "TF_SET_ONEDNN_FPMATH_MODE", "TF_XLA_FLAGS", "XLA_FLAGS"),
    *("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "ONEDNN_DEFAULT_FPMATH_MODE", "DNNL_DEFAULT_FPMATH_MODE"),
    *("TENSORFLOW_USE_CUSTOM_CONTRACTION_KERNEL", "TF_USE_CUBLASLT", "NVIDIA_TF32_OVERRIDE"),
    *("OPENBLAS_CORETYPE", "MKL_CBWR", "NPY_DISABLE_CPU_FEATURES", "NPY_ENABLE_CPU_FEATURES"),
)

_started_in: list[int] = []  # the id of the process that made the first plan


@contextlib.contextmanager
def muted_stderr() -> Iterator[None]:
    """Silence file descriptor 2, which C++ libraries write to regardless of any log level."""
    sys.stderr.flush()
    stderr, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(null, 2)
        yield
    finally:
        sys.stderr.flush()
        os.dup2(stderr, 2)
        os.close(stderr)
        os.close(null)


@functools.cache
def _tensorflow() -> ModuleType:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    modules: dict[str, Any] = sys.modules
    keras, collecting = "keras.src.optimizers", gc.isenabled()
    try:
        gc.disable()  # The import makes a million objects and no garbage.
        modules.setdefault(keras, None)  # This fails TensorFlow's attempt to load Keras, a third of its import time.
        with muted_stderr():  # oneDNN prints a banner.
            import tensorflow
    finally:
        if keras in modules and modules[keras] is None:
            del modules[keras]
        if collecting:
            gc.enable()
    return tensorflow


class _LazyTensorFlow:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "__version__":  # pydantic, pytest and inspect probe for such names.
            raise AttributeError(name)
        return vars(self).setdefault(name, getattr(_tensorflow(), name))


if TYPE_CHECKING:
    import tensorflow as tf
else:
    tf = _LazyTensorFlow()


@dataclass(frozen=True)
class Plan:
    """How TensorFlow runs a model. Every field changes the last bits of its results."""

    engine: Engine = "graph"
    precision: Precision = "float32"
    threads: int = 1
    device: str = "/CPU:0"

    def on_device(self) -> contextlib.AbstractContextManager[Any]:
        """Return the scope for every TensorFlow call of the model. Outside it, TensorFlow prefers any visible GPU."""
        if self.threads > 1 or "GPU" in self.device:
            require_unforked()
        return tf.device(self.device)


def make_plan(
    work: int,
    convolutions: bool,
    recurrent: bool = False,
    engine: Engine | Literal["auto"] = "auto",
    precision: Precision = "float32",
    threads: int = 0,
) -> Plan:
    """Choose a plan from the model's size and the machine, never from timings, and configure TensorFlow for it.

    `work` counts the multiplications in a forward pass of one batch. With `threads` 0, their number is chosen too.
    """
    # A recurrent cell runs on a few sequences at a time, so its operations are small whatever the batch.
    small = (work <= SMALL_WORK or recurrent) and not convolutions
    ranks = world()
    if ranks.size > 1 and engine == "xla":
        raise UsageError("engine (--engine) cannot be xla under MPI, since XLA cannot call the all-reduce")
    _started_in[:] = _started_in or [os.getpid()]
    threads, gpu = _set_threads(threads, small), _take_gpu()
    if gpu and not small:
        tf.config.experimental.enable_op_determinism()
        tf.config.experimental.enable_tensor_float_32_execution(False)  # It would round float32 products to 10 bits.
    return Plan(
        engine=("xla" if small and ranks.size == 1 else "graph") if engine == "auto" else engine,
        precision=precision,
        threads=threads,
        device=gpu if gpu and not small else "/CPU:0",
    )


def require_unforked() -> None:
    """Refuse work that would wait for ever for TensorFlow's threads, which a forked child does not inherit."""
    if _started_in and _started_in[0] != os.getpid():
        raise UsageError(
            "this process was forked after its parent had made an agent, and TensorFlow cannot run in it. Start it "
            'with multiprocessing.get_context("spawn"), and make the agent there or read it with rltf.load(DIR)'
        )


def _set_threads(asked: int, small: bool) -> int:
    """Set the thread counts that the user has not set, and return the number of intra-op threads."""
    config, cores = tf.config.threading, usable_cores()
    intra, inter = (os.environ.get(f"TF_NUM_{kind}_THREADS", "") for kind in ("INTRAOP", "INTEROP"))
    with contextlib.suppress(RuntimeError):  # The counts freeze when TensorFlow starts: the first agent sets them.
        if asked or not (config.get_intra_op_parallelism_threads() or intra):
            # The branches of an update (actor, critic, targets) run side by side, which beats splitting each product.
            config.set_intra_op_parallelism_threads(asked or (1 if small else min(max(cores // 2, 1), MAX_THREADS)))
        if not (config.get_inter_op_parallelism_threads() or inter):
            config.set_inter_op_parallelism_threads(min(cores, MAX_THREADS))
    return config.get_intra_op_parallelism_threads() or (intra.isdigit() and int(intra)) or cores


def _take_gpu() -> str | None:
    """Return the name of this process's GPU, if it sees any. A machine's ranks or jobs take its GPUs in turn."""
    gpus, turn = tf.config.get_visible_devices("GPU"), local_index()
    if not gpus:
        return None
    index = (turn or 0) % len(gpus)
    with contextlib.suppress(RuntimeError):  # The devices too freeze when TensorFlow starts.
        if turn is not None:  # TensorFlow takes some memory on every GPU that it sees.
            tf.config.set_visible_devices(gpus[index], "GPU")
            gpus, index = [gpus[index]], 0
        for gpu in gpus:
            if not tf.config.get_logical_device_configuration(gpu):  # The user has not set a limit for it.
                tf.config.experimental.set_memory_growth(gpu, True)
    return f"/GPU:{index}"


def mean_over_ranks(tensors: "list[tf.Tensor]") -> "list[tf.Tensor]":
    """Average float32 tensors over the training ranks, in one all-reduce. This works inside a traced update."""
    if world().size == 1:
        return tensors
    flat = tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0)
    means = tf.split(tf.numpy_function(world().mean, [flat], tf.float32), [x.shape.num_elements() for x in tensors])
    return [tf.reshape(mean, tensor.shape) for mean, tensor in zip(means, tensors, strict=True)]


def cpu_name() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


def describe_runtime(plan: Plan) -> dict[str, Any]:
    """Return everything outside a run's settings that changes its last bits, such as the CPU's SIMD features."""
    simd = np.show_config("dicts")["SIMD Extensions"]
    versions = {name: sys.modules[name].__version__ for name in ("tensorflow", "numpy", "gymnasium")}
    present = " ".join(sorted([*simd["baseline"], *simd.get("found", ())]))
    variables = {name: os.environ.get(name, "unset") for name in KERNEL_VARIABLES}
    return asdict(plan) | versions | variables | {"cpu": cpu_name(), "simd": present}
