"""Put your own Keras network in front of an agent's hidden layers."""

import keras

from rltf.agents import AgentDQN


def residual_features() -> keras.Model:
    """Takes the normalised observation. As a function, it is initialised from the run's seed."""
    observation = keras.Input((4,))
    x = keras.layers.Dense(64, activation="relu")(observation)
    x = x + keras.layers.Dense(64, activation="relu")(x)
    return keras.Model(observation, keras.layers.LayerNormalization()(x))


def main() -> float:
    with AgentDQN("CartPole-v1", network=residual_features, hidden=(), max_steps=12_000) as agent:
        return agent.train().evaluate(episodes=10).return_mean


if __name__ == "__main__":
    print("Mean return:", main())
