"""`python -m rltf` imports nothing from the working directory that the user has not named."""

from pathlib import Path

from tests.support import run_python


def test_no_file_in_the_working_directory_stands_in_for_a_package():
    for name in ("numpy", "gymnasium", "dataclasses", "json"):
        Path(f"{name}.py").write_text("open('ran', 'w').close()")
    done = run_python("-m", "rltf", "--version")
    assert (done.returncode, Path("ran").exists()) == (0, False), done.stderr
