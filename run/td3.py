"""Train TD3: the same program as `rltf train td3`."""

import sys

from rltf.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", "td3", *sys.argv[1:]]))
