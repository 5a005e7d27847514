"""Makes, adapts and steps environments. Every kind is presented to the rest of rltf as an `EnvBatch`."""
