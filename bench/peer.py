"""The peers' side of each comparison. It runs in their environment, which has no rltf."""

import functools
import importlib
import time
import timeit
from typing import Any

import gymnasium
import numpy as np

from bench.envs import Slow
from bench.harness import MEMORY_SIZE, START_TRAIN, Case


def speed(case: Case, library: str, chunk: int, threads: int) -> dict[str, float]:
    """Time SB3 or SBX, which make their updates `chunk` at a time."""
    import torch
    from stable_baselines3.common import env_util, vec_env

    torch.set_num_threads(threads)
    count, architecture = case.get("n_envs", 1), {}
    if "hidden" in case:
        policy, env = "MlpPolicy", env_util.make_vec_env(case["env"], count, seed=0)
        architecture = {"net_arch": case["hidden"]}
    else:
        importlib.import_module("ale_py")
        policy, env = "CnnPolicy", vec_env.VecFrameStack(env_util.make_atari_env(case["env"], count, seed=0), 4)
    module, name = {"SB3": "stable_baselines3", "SBX": "sbx"}[library], case["agent"].upper().replace("ACER", "A2C")
    if "recurrent" in case:
        module, name, policy = "sb3_contrib", "RecurrentPPO", "MlpLstmPolicy"
        architecture |= {"lstm_hidden_size": case["recurrent_size"], "shared_lstm": True, "enable_critic_lstm": False}
    options: dict[str, Any] = {name: case[name] for name in ("batch_size", "n_steps", "n_epochs") if name in case}
    if "train_freq" in case:
        options |= {"train_freq": case["train_freq"] * chunk, "gradient_steps": chunk}
        options |= {"learning_starts": START_TRAIN, "buffer_size": MEMORY_SIZE}
    agent_type = getattr(importlib.import_module(module), name)
    agent = agent_type(policy, env, policy_kwargs=architecture, seed=0, device="cpu", **options)
    agent.learn(case["warm"])
    steps, updates, start = agent.num_timesteps, agent._n_updates, time.perf_counter()
    agent.learn(case["steps"], reset_num_timesteps=False)
    # Their PPO counts epochs.
    minibatches = count * case["n_steps"] // case["batch_size"] if case["agent"] == "ppo" else 1
    return {
        "seconds": time.perf_counter() - start,
        "steps": agent.num_timesteps - steps,
        "updates": (agent._n_updates - updates) * minibatches,
    }


def subprocess_rate(slowness: dict[str, float], count: int, settings: dict[str, Any], rollouts: int) -> float:
    """Steps a second of SB3's PPO, with each slow environment in a process of its own."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import SubprocVecEnv

    torch.set_num_threads(1)
    envs = SubprocVecEnv([functools.partial(Slow, **slowness)] * count, start_method="fork")
    agent = PPO("MlpPolicy", envs, seed=0, device="cpu", **settings).learn(1)
    steps, start = agent.num_timesteps, time.perf_counter()
    agent.learn(rollouts * steps, reset_num_timesteps=False)
    rate = (agent.num_timesteps - steps) / (time.perf_counter() - start)
    envs.close()
    return rate


def predict_microseconds(name: str, env: str) -> float:
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    agent = getattr(stable_baselines3, name.upper())(
        "MlpPolicy", env, policy_kwargs={"net_arch": [64, 64]}, device="cpu"
    )
    obs = agent.observation_space.sample()
    return 1e3 * float(np.median(timeit.repeat(lambda: agent.predict(obs, deterministic=True), number=1000, repeat=5)))


def rltools_speed(case: Case) -> dict[str, float]:
    """Time RLtools' SAC, which does not count its updates. Its first use compiles C++."""
    import rltools

    def make_env() -> gymnasium.Env:
        env = gymnasium.wrappers.RescaleAction(gymnasium.make(case["env"]), np.float32(-1), np.float32(1))
        env.reset(seed=0)
        return env

    sizes: dict[str, int] = {}
    for network in ("ACTOR", "CRITIC"):
        sizes |= {
            f"{network}_BATCH_SIZE": case["batch_size"],
            f"{network}_TRAINING_INTERVAL": case["train_freq"],
            f"{network}_HIDDEN_DIM": case["hidden"][0],
            f"{network}_NUM_LAYERS": len(case["hidden"]) + 1,
        }
    limits = {
        "N_WARMUP_STEPS": START_TRAIN,
        "REPLAY_BUFFER_CAP": MEMORY_SIZE,
        "STEP_LIMIT": case["warm"] + case["steps"],
    }
    state = rltools.SAC(make_env, enable_evaluation=False, **limits, **sizes).State(0)
    for _ in range(case["warm"]):
        state.step()
    start = time.perf_counter()
    for _ in range(case["steps"]):
        state.step()
    return {
        "seconds": time.perf_counter() - start,
        "steps": case["steps"],
    }


def curve(env: str, settings: dict[str, Any], seed: int) -> list[float]:
    """The returns of SB3's DDPG in its training episodes, under settings that have rltf's names."""
    import torch
    from stable_baselines3 import DDPG
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.noise import NormalActionNoise

    torch.set_num_threads(1)
    monitored = Monitor(gymnasium.make(env))
    zeros = np.zeros(monitored.action_space.shape)
    DDPG(
        "MlpPolicy",
        monitored,
        policy_kwargs={"net_arch": settings["hidden"]},
        learning_rate=settings["actor_lr"],
        learning_starts=settings["start_train"],
        action_noise=NormalActionNoise(zeros, zeros + settings["noise_sigma"]),
        **{name: settings[name] for name in ("batch_size", "gamma", "tau")},
        seed=seed,
        device="cpu",
    ).learn(settings["max_steps"])
    return list(monitored.get_episode_rewards())
