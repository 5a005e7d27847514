"""Read back with TensorBoard's own reader."""

from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rltf
from rltf import UsageError
from rltf.agents import AgentDDPG
from tests.support import make, read_csv, reload


def steps_of(reader, tag="critic_loss"):
    return [event.step for event in reader.Reload().Scalars(tag)]


def test_it_has_the_statistics_the_settings_and_the_weights():
    agent = make(AgentDDPG, model_dir="run", tensorboard=True, eval_freq=200).train()
    reader = EventAccumulator("run/tensorboard", {"histograms": 0}).Reload()
    losses = [float(row["critic_loss"]) for row in read_csv("run/progress.csv")]
    assert [event.value for event in reader.Scalars("critic_loss")] == pytest.approx(losses)
    assert steps_of(reader, "eval_return_mean") == [200, 300]
    kernel, shown = agent.model.actor.state_dict()["hidden1/kernel"], reader.Histograms("actor/hidden1/kernel")[-1]
    assert (shown.step, sum(shown.histogram_value.bucket), shown.histogram_value.max) == (300, 256, kernel.max())
    assert b"    gamma = 0.99\n" in reader.Tensors("settings")[0].tensor_proto.string_val[0]
    assert b"gamma" in reader.PluginTagToContent("hparams")["_hparams_/session_start_info"]


def test_a_restore_leaves_no_fork_for_a_new_reader_or_an_open_one():
    class Failing(rltf.Callback):
        def on_log(self, agent, row):
            assert agent.step < 300

    with make(AgentDDPG, model_dir="run", tensorboard=True, save_freq=160) as agent, pytest.raises(AssertionError):
        agent.train(callbacks=[Failing()])
    already_open = EventAccumulator("run/tensorboard")
    assert steps_of(already_open) == [100, 200, 300]
    (events,) = Path("run/tensorboard").iterdir()
    events.write_bytes(events.read_bytes() + b"torn")
    reload(AgentDDPG, "run", model_dir="run", max_steps=400).train().close()
    assert steps_of(EventAccumulator("run/tensorboard")) == [100, 200, 300, 400]
    assert steps_of(already_open) == [100, 200, 300, 400]


def test_it_needs_a_directory_and_a_loaded_agent_leaves_it_alone():
    with pytest.raises(UsageError, match="needs a model_dir"):
        make(AgentDDPG, tensorboard=True)
    make(AgentDDPG, model_dir="run", tensorboard=True).train(100).close()
    reload(AgentDDPG, "run").train()
    assert steps_of(EventAccumulator("run/tensorboard")) == [100]
