"""What only RND has besides its model: the ego view, and the record of what it has discovered."""
