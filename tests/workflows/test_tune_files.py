"""A search's files after a crash, an edit or a rename."""

from pathlib import Path

import pytest

from tests.support import read_csv
from tests.workflows.test_tune import AgentKnown, tune

SPACE = "tau = { low = 0.1, high = 0.9 }"


@pytest.mark.parametrize("appended_to", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_search_goes_on_after_a_torn_record_and_keeps_the_users_column(appended_to):
    assert tune(SPACE, trials=1) == 0
    journal, trials = Path("study/study.jsonl"), Path("study/trials.csv")
    records = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join(records) + records[-1][:30] + records[0] * appended_to)
    header, row = trials.read_text().splitlines()
    trials.write_text(f"{header},note\n{row},promising\n")
    assert tune(SPACE, trials=2) == 0
    assert [(row["state"], row["note"]) for row in read_csv(trials)] == [("complete", "promising"), ("complete", "")]


def test_a_search_whose_folder_is_renamed_stops_and_says_so(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(AgentKnown, "train", lambda *_: Path("study").exists() and Path("study").rename("renamed"))
        assert tune(SPACE, trials=1) == 1
    assert "moved or deleted" in capsys.readouterr().err and not Path("study").exists()
