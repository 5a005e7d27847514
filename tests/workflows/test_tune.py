import re
import sys
from pathlib import Path

import pytest

from rltf import RunError
from rltf.agents import AGENTS
from rltf.cli import main
from rltf.runs.config_file import ConfigFile
from rltf.workflows.search_space import SearchSpace
from tests.support import AgentFake, make, read_csv


class AgentKnown(AgentFake):
    """Its score is highest at a tau of 0.5. A batch of 7 is lucky on the search's starts alone, and 3 fails."""

    seeds = []  # noqa: RUF012

    def train(self, steps=None, callbacks=()):
        if Path("interrupt").exists() and len(self.seeds) == 3:
            Path("interrupt").unlink()
            raise KeyboardInterrupt
        if not self.progress.target:
            self.seeds.append(self.config.seed)
        self.progress.target += steps
        return self

    def build(self):
        if self.config.batch_size == 3:
            raise RunError("=diverged")
        self.evaluator.evaluate = self.known_score

    def known_score(self, episodes, seed=None, *_, **options):
        score = -abs(self.config.tau - 0.5) + (self.config.batch_size == 7) * (10 if seed == 0 else -10)
        return type("Evaluation", (), {"return_mean": score, "step_limit": 13})


def tune(space, *flags, trials=12):
    Path("space.toml").write_text(space)
    AgentKnown.seeds.clear()
    known = "tests.workflows.test_tune:AgentKnown --env tests.support:Walk --max-steps 100 --space space.toml"
    return main(["tune", *known.split(), "--model-dir", "study", "--trials", str(trials), *flags])


@pytest.fixture(autouse=True)
def one_module(monkeypatch):
    """The command imports this file again, under the same name."""
    monkeypatch.setitem(sys.modules, "tests.workflows.test_tune", sys.modules[__name__])


def test_the_best_trial_is_confirmed_on_fresh_seeds_and_written():
    lines = "tau = { low = 0.01, high = 0.9 }", "hidden = [[4], [5, 6]]", "actor-lr = {low=1, high=3, form='linear:{}'}"
    assert tune("\n".join(lines)) == 0
    trials, best = read_csv("study/trials.csv"), ConfigFile.read(Path("study/best.toml")).settings
    assert len(trials) == 12 and {trial["state"] for trial in trials} == {"complete", "pruned"}
    assert (
        best["tau"] == float(max(trials, key=lambda trial: float(trial["score"]))["tau"]) and best["max_steps"] == 100
    )
    assert best["hidden"] in ([4], [5, 6]) and re.fullmatch("linear:[123]", best["actor_lr"])
    searched, fresh = AgentKnown.seeds[:12], AgentKnown.seeds[12:]
    assert len(set(searched)) == 12 and len(fresh) == 12 and len(set(fresh)) == 3 and not set(searched) & set(fresh)
    assert sum(bool(trial["fresh_score"]) for trial in trials) == 3


def test_luck_that_does_not_hold_is_not_written(capsys):
    assert tune("batch_size = [7]", trials=2) == 0 and not Path("study/best.toml").exists()
    assert "No trial beat the starting settings" in capsys.readouterr().out


def test_all_trials_start_from_the_same_checkpoint_of_a_run_that_trains_on(monkeypatch):
    source, steps = make(AgentFake, model_dir="live"), []

    def build(agent):
        steps.append(agent.setup.source.checkpoint.state["step"])
        if len(steps) == 2:
            source.train(20)

    monkeypatch.setattr(AgentKnown, "build", build)
    assert tune("tau = [0.5]", "--load-model", "live", trials=2) == 0
    assert source.step == 20 and len(steps) > 4 and set(steps) == {0}


def test_a_users_own_files_are_left_alone():
    Path("study").mkdir()
    Path("study/best.toml").write_text("mine")
    assert tune("batch_size = [7]") == 2 and Path("study/best.toml").read_text() == "mine"


def test_the_default_space_drops_what_would_be_ignored():
    space = SearchSpace(AGENTS["ddpg"], None, given=["action_noise"])
    space.require_valid(make(AGENTS["ddpg"], action_noise="none"))
    assert "noise_sigma" not in space.table and "tau" in space.table


def test_a_failed_trial_is_listed_with_its_reason_as_text():
    assert tune("batch_size = [3]", trials=2) == 1
    assert [(trial["state"], trial["error"]) for trial in read_csv("study/trials.csv")] == [("fail", "'=diverged")] * 2


def test_an_interrupted_search_goes_on_and_another_is_refused(capsys):
    Path("interrupt").touch()
    space = "tau = { low = 0.01, high = 0.9 }"
    assert tune(space, trials=5) == 130 and "Continue with" in capsys.readouterr().err
    before = read_csv("study/trials.csv")[:2]
    assert tune(space, trials=5) == 0 and len(AgentKnown.seeds) == 3 + 12
    trials = read_csv("study/trials.csv")
    assert [trial["tau"] for trial in trials[:2]] == [trial["tau"] for trial in before] and len(trials) == 5
    assert tune(space, trials=5) == 0 and AgentKnown.seeds == []
    assert tune(space, "--gamma", "0.5") == 2 and "in which gamma is 0.99" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("", "nothing to search"),
        ("taus = [0.1]", "Did you mean tau"),
        ("tau = 0.1", "a list of choices"),
        ("tau = { low = 0.1, high = 2 }", "less than or equal to 1"),
        ("tau = { low = 0.5, high = 0.1 }", "low should be less"),
        ("tau = { low = 0.1, hi = 0.5 }", "tau high"),
        ("max_steps = [1, 2]", "cannot be searched, since it is given"),
        ("eval_freq = [1, 2]", "cannot be searched"),
        ("noise_theta = [0.1, 0.2]", "no effect"),
    ],
)
def test_a_wrong_space_is_refused_before_anything_is_written(space, message, capsys):
    assert tune(space) == 2 and message in capsys.readouterr().err and not Path("study").exists()


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_has_a_valid_default_space_without_what_is_given(name):
    space = SearchSpace(AGENTS[name], None, given=["gamma"])
    space.require_valid(make(AGENTS[name]))
    assert len(space.table) >= 3 and "gamma" not in space.table
