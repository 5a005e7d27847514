"""What the tests run under mpiexec, as `programs.py NAME ARGUMENTS`. A failed assertion ends the whole job."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import rltf
from rltf.agents import AGENTS, AgentDDPG, AgentPPO
from rltf.agents.families.continuous import ContinuousAgent
from rltf.distributed import world
from rltf.engine.minibatches import Minibatches
from rltf.engine.tracing import map_arrays
from rltf.engine.updater import Updater
from rltf.state import same_state
from tests.support import AgentContinuousACER, Walk, assert_same_run, make, own, record, reload, walk_for

AGENT_TYPES = AGENTS | {"acer-continuous": AgentContinuousACER}
# Every option that has statistics or control flow of its own.
OPTIONS = {
    "n_envs": 2,
    "eval_freq": 100,
    "pop_art": True,
    "param_noise": True,
    "prioritized": True,
    "train_freq": 0.5,
    "target_kl": 1e-4,
    "record_episodes": True,
}


def uneven(agent_type, kind=Walk):
    """The ranks' episodes have different lengths."""
    return walk_for(agent_type, kind, limit=7 + 6 * world().rank)


def shared_state(agent):
    model = agent.model.state_dict()
    for scale in ("reward_scale", "bonus_scale"):
        model.get(scale, {}).pop("sums", None)  # one for each of the rank's own environments
    noise = agent.explorer.param_noise if isinstance(agent, ContinuousAgent) else None
    return {"model": model, "encoder": agent.encoder.state_dict(), "noise": noise and noise.spread, "step": agent.step}


def conformance(name):
    agent_type, ranks = AGENT_TYPES[name], world()
    env, settings = uneven(agent_type), own(agent_type, **OPTIONS)
    with make(agent_type, env, model_dir="unbroken", **settings) as unbroken:
        seen = record(unbroken)
        first, second = ranks.gather((shared_state(unbroken), seen.column("obs"), seen.rows, seen.episodes))
        assert same_state(first[0], second[0]) and same_state(first[2], second[2]) and first[3] == second[3]
        assert not set(first[1][:, 0]) & set(second[1][:, 0]) and len(first[1]) + len(second[1]) == unbroken.step
        assert unbroken.encoder.moments.mean == pytest.approx(np.vstack([first[1], second[1]]).mean(axis=0), abs=1e-5)

        with make(agent_type, env, model_dir="run", env_workers=1, **settings) as stopped:
            stopped.train(140)
        with reload(agent_type, "run", env, model_dir="run", env_workers=0) as restored:
            assert restored.train().console.notes == []
            assert_same_run(restored, unbroken)
    halves_equal_the_whole(agent_type)


def halves_equal_the_whole(agent_type):
    """Both ranks' batches, joined and given to one process, make the update that they made together."""
    ranks, loaded = world(), []
    options = own(agent_type, pop_art=True, optimizer="rmsprop", lr=0.1, actor_lr=0.1, critic_lr=0.1, batch_size=10)
    agent = make(agent_type, **options)
    load = agent.learner.updater.load
    agent.learner.updater.load = lambda batches: loaded.append(batches) or load(batches)
    before, batches = agent.train(120).model.state_dict(), loaded[-1]
    agent.learner.updater.update(load(batches), 2, 0, lambda: None)
    together, parts = agent.model.state_dict(), ranks.gather(batches)
    with ranks.alone():
        agent.model.load_state_dict(before)
        whole = Updater(agent.model, agent.encoder, target_period=getattr(agent.config, "target_period", 1))
        whole.update(whole.load(join(*parts)), 2, 0, lambda: None)
    moved = 0
    for name, part in vars(agent.model).items():
        if isinstance(part, rltf.networks.Weights) and name in together:
            start, ours = (part.layout.join(state[name]) for state in (before, together))
            assert part.variable.numpy() == pytest.approx(ours, abs=1e-5), name
            moved = max(moved, np.abs(ours - start).max())
    assert moved > 1e-3


def join(first, second):
    if isinstance(first, Minibatches):
        samples = map_arrays(lambda *parts: np.concatenate(parts), first.samples, second.samples)
        picks = np.hstack([first.picks, second.picks + len(first.samples.action)])
        return Minibatches(samples, picks, np.hstack([first.weight, second.weight]) / 2, None)
    if not hasattr(first, "last_obs"):
        return map_arrays(lambda *parts: np.hstack(parts), first, second)
    # Segments of one environment each. Their observations interleave, and their last ones follow each other.
    rows, slots = first.continues.shape[1], first.last_step.shape[1]
    halves = [
        part._replace(
            last_step=2 * part.last_step + side,
            next_index=np.where(
                part.next_index < rows, 2 * part.next_index + side, part.next_index + rows + side * slots
            ),
            weight=part.weight / 2,
        )
        for side, part in enumerate((first, second))
    ]
    axes = {"last_obs": 1, "last_step": 1, "noise": 3}
    fields = {
        name: map_arrays(
            lambda *parts, name=name: np.concatenate(parts, axes.get(name, 2)), *(getattr(x, name) for x in halves)
        )
        for name in first._fields
        if name != "obs"
    }
    obs = np.stack([part.obs["obs"] for part in halves], axis=2)
    return type(first)({"obs": obs.reshape(len(obs), -1, *obs.shape[3:])}, **fields)


def test_ranks(name):
    """What a test rank sees changes nothing that is learned."""
    agent_type = AGENT_TYPES[name]

    def run(shift):
        class Odd(Walk):
            def observe(self):
                return super().observe() + np.float32(shift * world().rank)

            def reward(self):
                return super().reward() + shift * world().rank

        agent = make(agent_type, uneven(agent_type, Odd), test_ranks=1, **own(agent_type, **OPTIONS))
        return record(agent).rows[-1], shared_state(agent)

    (row, plain), (shifted_row, shifted) = run(0), run(100)
    assert same_state(plain, shifted) and same_state(*world().gather(plain))
    assert (
        row["return_mean"] == shifted_row["return_mean"]
        and shifted_row["test_return_mean"] > 0 > row["test_return_mean"]
    )


def fail(name, where):
    class Failing(Walk):
        calls = 0

        def step(self, action):
            self.calls += 1
            if world().rank == 1 and self.calls == 95:
                if where == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise KeyError("the environment's own")
            return super().step(action)

    agent_type = AGENT_TYPES[name]
    make(agent_type, uneven(agent_type, Failing), model_dir="run", save_freq=40).train()


def leave_early():
    if world().rank == 1:
        sys.exit("no data file")
    make(AgentDDPG, model_dir="run")


def control():
    """A stop or a signal on one rank stops all, and settings that differ are refused."""
    ranks = world()

    class OnTheSecond(rltf.Callback):
        def __init__(self, action):
            self.action = action

        def on_log(self, agent, row):
            if ranks.rank == 1:
                self.action(agent)

    with make(AgentDDPG, model_dir="run", eval_freq=100) as agent:
        assert agent.train(callbacks=[OnTheSecond(lambda agent: agent.stop())]).step == 100
        with pytest.raises(KeyboardInterrupt):
            agent.train(callbacks=[OnTheSecond(lambda _: signal.raise_signal(signal.SIGINT))])
        assert agent.step == agent.archive.saved_step == 200
        assert_same_run(agent.train(), make(AgentDDPG).train())
        agent.actor.publish(agent.actor.parameters * np.float32(1 + 1e-6 * ranks.rank))  # as on unlike CPUs
        agent.save("drifted")
    untrained = make(AgentDDPG)
    untrained.actor.publish(untrained.actor.parameters + ranks.rank)
    with pytest.raises(rltf.UsageError, match="rank 1 has other weights"):
        untrained.train()
    with pytest.raises(rltf.UsageError, match="seed is 0 on rank 0, but 1 on rank 1"):
        make(AgentDDPG, seed=ranks.rank, model_dir="other")

    with pytest.raises(rltf.UsageError, match="already holds a run"):
        make(AgentDDPG, model_dir="run")
    if ranks.leads:
        assert reload(AgentDDPG, "run").envs.get_attr("limit") == (13,)
        np.savez("expert.npz", obs=np.random.default_rng(0).normal(size=(40, 2)), actions=np.zeros((40, 2)))
    ranks.gather(None)
    assert same_state(*ranks.gather(shared_state(make(AgentPPO, pretrain="expert.npz", pretrain_epochs=2).train(40))))


def damaged_part():
    """All ranks go back to the newest checkpoint that is whole for every one of them."""
    with make(AgentDDPG, model_dir="run", save_freq=100) as agent:
        agent.train()
    if world().leads:
        max(Path("run/checkpoints/rank_1").glob("0*")).joinpath("arrays.npz").write_bytes(b"")
    world().gather(None)
    assert reload(AgentDDPG, "run", model_dir="fork").step == 200
    with reload(AgentDDPG, "run", model_dir="run") as restored:
        assert restored.step == 200 and "in the part of rank 1" in restored.console.notes[0]
        assert_same_run(restored.train(), make(AgentDDPG).train())


if __name__ == "__main__":
    for program in sys.argv[1:]:
        function, *arguments = program.split(":")
        globals()[function](*arguments)
