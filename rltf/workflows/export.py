"""Exports a policy that runs without rltf, after checking that it gives the same actions as `predict`."""

from __future__ import annotations

import contextlib
import io
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rltf.agents import Agent
from rltf.backend import muted_stderr, tf
from rltf.errors import RunError, UsageError, require_extra
from rltf.files import TEMPORARY, require_new_file, writing
from rltf.spaces import MASK, ContinuousActions, MultiDiscreteActions
from rltf.workflows.standalone import ACTION, STATE_IN, STATE_OUT, Standalone

TOLERANCE = 1e-4  # relative to half the action range if that is above 1, and otherwise absolute
CHECKED_STEPS, CHECKED_BATCH = 12, 3
ONNX_OPSET = 18

Runner = Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]


def _write_savedmodel(function: Any, path: Path) -> Runner:
    module = tf.Module()
    module.act = function
    tf.saved_model.save(module, str(path), signatures=function)
    loaded = tf.saved_model.load(str(path))
    return lambda inputs: {name: x.numpy() for name, x in loaded.signatures["serving_default"](**inputs).items()}


def _write_tflite(function: Any, path: Path) -> Runner:
    from ai_edge_litert.interpreter import Interpreter

    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()], tf.Module())
    path.write_bytes(converter.convert())
    # Given a path, the interpreter would keep the file open, and Windows could not rename it.
    run = Interpreter(model_content=path.read_bytes()).get_signature_runner()
    return lambda inputs: run(**inputs)


def _write_onnx(function: Any, path: Path) -> Runner:
    import onnxruntime
    import tf2onnx

    tf2onnx.convert.from_function(function, function.input_signature, opset=ONNX_OPSET, output_path=str(path))
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


# Each format has a writer, which returns a function that runs the written policy, and the modules that it needs.
FORMATS: dict[str, tuple[Callable[[Any, Path], Runner], tuple[str, ...]]] = {
    "savedmodel": (_write_savedmodel, ()),
    "tflite": (_write_tflite, ("ai_edge_litert",)),
    "onnx": (_write_onnx, ("onnxruntime", "tf2onnx")),
}


def check_request(format: str, path: Path) -> None:
    if format not in FORMATS:
        raise UsageError(f"there is no format {format!r}; there are {', '.join(FORMATS)}")
    require_new_file(path)
    for module in FORMATS[format][1]:
        require_extra(module, format)


def export(agent: Agent, format: str, path: str | Path) -> tuple[Standalone, float]:
    """Write the policy. Return it, for its `inputs`, and the largest difference from `predict`'s actions."""
    path = Path(path).expanduser()
    check_request(format, path)
    batch = 1 if format == "tflite" else None  # LiteRT's fast kernels need fixed shapes.
    policy = Standalone(agent.policy, batch)
    with writing(path), tempfile.TemporaryDirectory(prefix=TEMPORARY, dir=path.parent) as folder:
        # The converters print a lot.
        with muted_stderr(), contextlib.redirect_stdout(io.StringIO()), agent.model.plan.on_device():
            run = FORMATS[format][0](policy.function(), Path(folder, "policy"))
            difference = _largest_difference(agent, policy, run)
        if not difference <= TOLERANCE:
            raise RunError(f"the {format} policy's actions are {difference:.2g} off predict's, so it was not written")
        Path(folder, "policy").rename(path)
    return policy, difference


def _largest_difference(agent: Agent, policy: Standalone, run: Runner) -> float:
    """Compare the exported actions with `predict`'s, over a short episode of typical observations."""
    batch = policy.batch or CHECKED_BATCH
    rng, spec, largest = np.random.default_rng(0), agent.environments.actions, 0.0
    inputs = {name: np.zeros((batch, *shape), kind) for name, (shape, kind) in policy.inputs.items()}
    state = None
    for _ in range(CHECKED_STEPS):
        raw = _typical_observations(agent, rng, batch)
        inputs |= {name: raw[leaf.name].astype(policy.inputs[name][1]) for name, leaf in policy.leaves.items()}
        if MASK in inputs and isinstance(spec, MultiDiscreteActions):
            inputs[MASK] = np.asarray(rng.random(inputs[MASK].shape) < 0.5)
            np.put_along_axis(inputs[MASK], spec.places(spec.uniform(rng, raw)), True, 1)
        expected, state = agent.predict(agent.environments.observations.nest(raw), state, action_mask=inputs.get(MASK))
        outputs = run(inputs)
        inputs |= {STATE_IN: outputs[STATE_OUT]} if STATE_IN in inputs else {}
        unit = np.maximum(spec.scaling[0], 1).reshape(spec.space.shape) if isinstance(spec, ContinuousActions) else 1
        rounding = 0 if spec.counts else np.spacing(np.abs(expected, dtype=np.float32)) * (expected.dtype == np.float64)
        largest = np.maximum(largest, ((np.abs(outputs[ACTION] - expected.astype(np.float64)) - rounding) / unit).max())
    return float(largest)


def _typical_observations(agent: Agent, rng: np.random.Generator, batch: int) -> dict[str, np.ndarray]:
    """Sample a batch for each leaf: around its running mean if it has one, and else anywhere in its space."""
    raw, moments = {}, agent.encoder.moments_by_leaf()
    for leaf in agent.environments.observations.leaves:
        leaf.space.seed(int(rng.integers(2**31)))
        if leaf.name in moments and leaf.dtype.kind == "f" and not leaf.transform:
            values = rng.normal(*moments[leaf.name], (batch, leaf.size)).reshape(-1, *leaf.raw_shape)
        elif leaf.dtype.kind == "f":
            values = rng.normal(size=(batch, *leaf.raw_shape)).clip(leaf.space.low, leaf.space.high)
        else:
            values = np.array([leaf.space.sample() for _ in range(batch)])
        raw[leaf.name] = values.astype(leaf.dtype)
    return raw
