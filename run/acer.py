"""Train ACER: the same program as `rltf train acer`."""

import sys

from rltf.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", "acer", *sys.argv[1:]]))
