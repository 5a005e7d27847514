"""RND's ego view, and its record of what a run has discovered."""
