"""Generated recordings of an activity made of steps."""

import numpy as np


def perform(order, seed, frames=25, channels=6, activity=0, noise=0.1):
    """(frames, channels) and each frame's step. Every step is a smooth gesture, done at a varying pace."""
    random, parts = np.random.default_rng(seed), []
    for step in order:
        gesture = np.random.default_rng([activity, step])
        rate, phase, level = (
            gesture.uniform(2, 6, channels),
            gesture.uniform(0, 6, channels),
            gesture.normal(size=channels),
        )
        time = np.linspace(0, 1, int(frames * random.uniform(0.7, 1.4)))[:, None] ** random.uniform(0.8, 1.25)
        parts.append(level + np.sin(rate * time + phase))
    values = np.concatenate(parts)
    return values + random.normal(0, noise, values.shape), np.repeat(order, [len(part) for part in parts])
