"""Making, adapting and stepping environments. Every flavour becomes one `EnvBatch` here, at the edge."""
