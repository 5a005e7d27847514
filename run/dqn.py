"""Train DQN: the same program as `rltf train dqn`."""

import sys

from rltf.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", "dqn", *sys.argv[1:]]))
