"""Train RND: the same program as `rltf train rnd`."""

import sys

from rltf.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", "rnd", *sys.argv[1:]]))
