"""Runs exported policies over recorded episodes, as a user would: `run_exported.py FILE...`, beside episode.npz.

It prints the largest difference from the recorded actions for each, and then which big packages it imported.
"""

import json
import sys

import numpy as np


def open_policy(path):
    """A function from inputs to outputs, and the size of the state."""
    if path.endswith(".onnx"):
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        names, shapes = [x.name for x in session.get_outputs()], {x.name: x.shape for x in session.get_inputs()}
        return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True)), shapes
    if path.endswith(".tflite"):
        from ai_edge_litert.interpreter import Interpreter

        runner = Interpreter(path).get_signature_runner()
        return runner, {name: detail["shape"] for name, detail in runner.get_input_details().items()}
    import tensorflow as tf

    loaded = tf.saved_model.load(path)
    specs = loaded.signatures["serving_default"].structured_input_signature[1]
    return lambda **inputs: loaded.signatures["serving_default"](**inputs), {name: x.shape for name, x in specs.items()}


def largest_difference(path, episode):
    run, shapes = open_policy(path)
    state = {"policy_state": np.zeros((1, shapes["policy_state"][1]), np.float32)} if "policy_state" in shapes else {}
    differences = []
    for time, expected in enumerate(episode["expected"]):
        outputs = run(**{name: episode[name][time : time + 1] for name in shapes.keys() - state.keys()}, **state)
        state = {name: np.asarray(outputs["next_policy_state"]) for name in state}
        assert np.shape(outputs["action"]) == (1, *expected.shape)
        differences.append(np.abs(np.asarray(outputs["action"])[0] - expected).max())
    return float(np.max(differences))


if __name__ == "__main__":
    print(json.dumps([largest_difference(path, dict(np.load("episode.npz"))) for path in sys.argv[1:]]))
    print(json.dumps([name for name in ("rltf", "tensorflow") if name in sys.modules]))
