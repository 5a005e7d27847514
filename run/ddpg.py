"""Train DDPG: the same program as `rltf train ddpg`."""

import sys

from rltf.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", "ddpg", *sys.argv[1:]]))
