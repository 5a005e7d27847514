"""Logs that a crash has torn or that the user has added to, and columns whose names could clash."""

from pathlib import Path

import pytest

from rltf.envs.episodes import Episode
from rltf.monitoring.csv_log import CsvLog
from rltf.monitoring.monitor import Monitor
from tests.support import read_csv

PATH = Path("log.csv")


def new_log():
    return CsvLog(["step", "return", "length"])


def rewound(data, count=2):
    PATH.write_bytes(data)
    log = new_log()
    log.count = count
    return log, log.rewind(PATH, in_place=True)


def live_monitor():
    monitor = Monitor()
    for name, log in monitor.logs.items():
        log.attach(Path(name))
    return monitor


@pytest.mark.parametrize("tail", [b"20,-1", b"20,-1\n", b"20,-12.5,1", b"20,-12.5," + bytes(200_000)], ids=range(4))
def test_a_torn_row_that_the_checkpoint_had_counted_is_dropped(tail):
    _, lacking = rewound(b"step,return,length\n10,-11.5,10\n" + tail)
    assert (lacking, PATH.read_bytes()) == (1, b"step,return,length\n10,-11.5,10\n")


@pytest.mark.parametrize("data", [b"step,return\n10,1\n20,2\n", b"step, return, length\n10, 1,\n  \n20, 2,\n"])
def test_a_log_with_a_column_removed_or_with_spaces_keeps_its_rows(data):
    assert (rewound(data)[1], PATH.read_bytes()) == (0, b"step,return,length\n10,1,\n20,2,\n")


def test_the_users_columns_stay_where_and_as_they_were():
    log, lacking = rewound(b',step,return,note,length\r\n0,10,1,"caf\xe9, good",10\r\n\r\n1,20,2,,10\r\n')
    log.append([{"step": 30, "return": 3, "length": 10, "late": 7}])
    expected = b',step,return,note,length,late\n0,10,1,"caf\xe9, good",10,\n1,20,2,,10,\n,30,3,,10,7\n'
    assert (lacking, PATH.read_bytes(), list(Path().glob("*.bak"))) == (0, expected, [])


def test_the_users_cells_in_rows_that_a_restore_drops_are_backed_up():
    data = b"step,return,length,note\n10,1,10,\n20,2,10,\n30,3,10,diverges here\n"
    rewound(data)
    assert [path.read_bytes() for path in Path().glob("*.bak")] == [data]


def test_the_logs_own_later_columns_go_with_the_later_rows():
    rewound(b"step,return,length,late\n10,1,10,\n20,2,10,\n30,3,10,7\n")
    assert (PATH.read_bytes(), list(Path().glob("*.bak"))) == (b"step,return,length\n10,1,10\n20,2,10\n", [])


@pytest.mark.parametrize("ending", ["\n", ""])
@pytest.mark.parametrize("replaced", [False, True])
def test_a_column_added_to_a_live_log_is_kept(replaced, ending):
    log, _ = rewound(b"step,return,length\n10,1,10\n", count=1)
    if replaced:
        PATH.unlink()
    PATH.write_text("note,step,return,length\ngood,10,1,10" + ending)
    log.append([{"step": 20, "return": 2, "length": 10}])
    assert PATH.read_text() == "note,step,return,length\ngood,10,1,10\n,20,2,10\n"


def test_a_live_log_that_was_deleted_is_written_again():
    log, _ = rewound(b"step,return,length\n10,1,10\n", count=1)
    PATH.unlink()
    log.append([{"step": 20, "return": 2, "length": 10}])
    assert PATH.read_text() == "step,return,length\n10,1,10\n20,2,10\n"


@pytest.mark.parametrize("name", ["eval_return_mean", "return_mean", "success_rate", "q_loss"])
def test_a_users_statistic_stays_out_of_a_column_that_rltf_fills_later_or_only_at_times(name):
    monitor = live_monitor()
    for step in (1, 2, 3):
        monitor.add(name, 50)
        monitor.log(step, 0, {name: -1.0} if step == 2 else {})
    rows = read_csv("progress.csv")
    assert [(row[name], row[f"user_{name}"]) for row in rows] == [("", "50.0"), ("-1.0", "50.0"), ("", "50.0")]


def test_a_restore_from_before_a_clash_moves_the_users_values_all_the_same():
    monitor = live_monitor()
    monitor.add("q_loss", 50)
    monitor.log(1, 0, {})
    state = monitor.state_dict()
    monitor.log(2, 0, {"q_loss": -1.0})
    unbroken, restored = read_csv("progress.csv", False), Monitor()
    restored.load_state_dict(state)
    restored.progress.rewind(Path("progress.csv"), in_place=True)
    restored.log(2, 0, {"q_loss": -1.0})
    assert read_csv("progress.csv", False) == unbroken and unbroken[0]["user_q_loss"] == "50.0"


def test_two_of_the_users_statistics_never_share_a_column():
    monitor = Monitor()
    monitor.add("step", 1)
    monitor.add("user_step", 2)
    row = monitor.log(10, 0, {})
    assert (row["step"], row["user_user_step"], row["user_step"]) == (10, 1, 2)


def test_a_control_character_in_an_info_key_leaves_the_header_whole():
    live_monitor().add_episodes([Episode(1, 0, 1.0, 1, {"distance\r": 2.0})])
    assert [row["info_distance\\r"] for row in read_csv("episodes.csv")] == ["2.0"]
