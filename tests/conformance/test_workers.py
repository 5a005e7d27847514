"""Every agent's run is the same with any number of worker processes."""

import pytest

from tests.support import assert_same_run, make, own, record, reload, stored_steps


@pytest.mark.quick_for("ddpg")
def test_workers_change_no_result_and_resume_exactly(agent_type):
    settings = own(
        agent_type, n_envs=5, env_groups=2, obs_hist_len=2, action_noise="ou", param_noise=True, recurrent="gru"
    )
    with make(agent_type, env_workers=2, **settings) as first:
        first.train(140).save("run")
    with reload(agent_type, "run", env_workers=1) as restored:
        assert restored.train().console.notes == []
        assert_same_run(restored, make(agent_type, **settings).train())


def test_groups_store_each_environments_own_steps(agent_type):
    agent = make(agent_type, n_envs=3, env_groups=2, obs_hist_len=2, max_steps=120)
    seen, store = record(agent), agent.memory.store
    rows = range(store.head - 7, store.head - 1)
    before, after, goes_on = stored_steps(agent, rows.start, rows.stop)
    taken = slice(3 * rows.start, 3 * rows.stop)
    assert seen.column("env").tolist() == [0, 1, 2] * store.head
    assert (before["obs"][:, -1] == seen.column("obs")[taken]).all()
    assert (after["obs"][:, -1] == seen.column("next_obs")[taken])[goes_on].all()
    assert (after["obs"][:, 0] == before["obs"][:, 1])[goes_on].all()
    stored = store.actions(store.cells(rows.start, rows.stop).ravel())
    assert (agent.environments.actions.to_env(stored) == seen.column("action")[taken]).all()
