"""The explorers, learners and base classes that several algorithms share."""
