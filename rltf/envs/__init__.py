"""Making, adapting and stepping environments. Every flavour becomes one `Envs` here, at the edge."""
