"""The parts of RND besides its model: the ego view, and the record of its discoveries."""
