from pathlib import Path

import pytest

from rltf import UsageError
from rltf.agents import AGENTS, AgentDDPG
from rltf.runs.presets import presets_of
from tests.support import AgentFake, assert_same_run, make

CLEAN = '# Pendel\nenv = "Pendulum-v1"\ngamma = 0.9\nmax_steps = 1e5\nhidden = [8, 8]\n\n[env_kwargs]\ng = 5.0\n'


def config_from(data, name="settings.toml", **keywords):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(data)
    return AgentFake(config=name, verbose=0, **keywords).config


@pytest.mark.parametrize(
    "data",
    [CLEAN.encode("utf-8-sig"), CLEAN.replace("\n", "\r\n").encode(), CLEAN.replace("max_steps", "max-steps").encode()],
)
def test_a_file_as_editors_save_it_equals_a_clean_one(data):
    assert config_from(data, "réglages d'été/essai.toml") == config_from(CLEAN.encode())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN.replace("gamma", "gama").encode(), "settings.toml.*'gama'.*Did you mean gamma"),
        (CLEAN.replace("0.9", "0,9").encode(), "settings.toml.*line 3"),
        (CLEAN.replace("0.9", "9").encode(), "settings.toml: gamma"),
        (CLEAN.replace("Pendel", "Pendül").encode("cp1252"), "line 1 is not UTF-8"),
        (CLEAN.encode("utf-16"), "save the file as UTF-8"),
        (b"max-steps = 1\nmax_steps = 2", "given twice"),
        (b"env_kwargs = {start = 2020-01-01}", "settings.toml: env_kwargs"),
        (b'agent = "dqn"', "for the agent dqn"),
    ],
)
def test_a_mistake_gets_its_key_or_line(data, message):
    with pytest.raises(UsageError, match=message):
        config_from(data)


def test_settings_rise_from_default_to_preset_to_file_to_keyword():
    preset = presets_of("ddpg")["Pendulum-v1"]
    config = config_from(CLEAN.encode(), hidden=(4,))
    assert (config.noise_theta, config.tau, config.gamma, config.hidden) == (0.15, preset["tau"], 0.9, (4,))
    assert config_from(CLEAN.encode(), preset=False).tau == 0.005 != preset["tau"]
    assert config_from(CLEAN.encode(), preset="paper").tau == 0.001


def test_a_runs_config_repeats_it():
    first = make(
        AgentDDPG, "Pendulum-v1", model_dir="first", seed=3, env_kwargs={"g": 5.0, "render_mode": None}
    ).train()
    assert_same_run(first, AgentDDPG(config="first/config.toml", verbose=0).train())
    assert AgentDDPG(config="first/config.toml", max_steps=900, verbose=0).config.schedule_steps == 900


@pytest.mark.parametrize("name", AGENTS)
def test_every_preset_is_valid(name):
    assert presets_of(name)
    for values in presets_of(name).values():
        assert AGENTS[name].config_type.check(values).model_fields_set == set(values)
