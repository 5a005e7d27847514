import pytest

from rltf.agents import AgentDDPG
from rltf.backend import tf
from rltf.engine import xla_cache
from tests.support import assert_same_run, make, walk_for


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    monkeypatch.setattr(xla_cache, "_compiled", {})
    return xla_cache._compiled


@pytest.mark.quick_for("dqn")
def test_agents_that_differ_in_seed_and_rate_share_one_function_and_no_variable(agent_type, compiled):
    rate = {"lr" if "lr" in agent_type.config_type.model_fields else "actor_lr": 0.01}
    env = walk_for(agent_type, limit=25)  # With several time limits in a segment, ACER would compile more.
    first = make(agent_type, env, engine="xla", seed=1, **rate).train(140)
    sharing = make(agent_type, env, engine="xla").train()
    assert len(compiled) == 1 and int(first.model.updates) == first.updates
    compiled.clear()
    assert_same_run(sharing, make(agent_type, env, engine="xla").train())


def test_a_constant_of_the_update_is_part_of_its_identity(compiled):
    for tau in (0.1, 0.2):
        make(AgentDDPG, engine="xla", tau=tau).train(80)
    assert len(compiled) == 2


def test_the_order_of_inputs_and_nested_branches_are_part_of_it_too():
    def result(body):
        return float(xla_cache.shared(tf.function(body, autograph=False).get_concrete_function(*operands))(*operands))

    operands = tf.constant(5.0), tf.constant(2.0)
    assert [result(lambda a, b: a - b), result(lambda a, b: b - a)] == [3, -3]
    assert [result(lambda a, b, k=k: tf.cond(a > b, lambda: a * k, lambda: b)) for k in (2.0, 3.0)] == [10, 15]
