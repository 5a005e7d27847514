"""Train PPO: the same program as `rltf train ppo`."""

import sys

from rltf.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", "ppo", *sys.argv[1:]]))
