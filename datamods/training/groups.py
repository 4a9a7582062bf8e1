"""Which weights learn, and how fast, by the names of their layers."""

import fnmatch
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from datamods.errors import ConfigError, suggest


def _layers(parent: Any, above: str = "") -> Iterator[tuple[str, keras.Layer]]:
    """Yields every layer with its path, such as `backbone/conv1_conv`. A wrapper adds nothing to paths."""
    for layer in getattr(parent, "layers", ()):
        if isinstance(layer, keras.layers.Wrapper):
            yield above + layer.name, layer
            layer = layer.layer
        yield above + layer.name, layer
        yield from _layers(layer, f"{above}{layer.name}/")


def _named(model: keras.Model, pattern: str, key: str) -> list[keras.Layer]:
    layers = [(path, layer) for path, layer in _layers(model) if layer.weights]
    found = [
        layer
        for path, layer in layers
        if fnmatch.fnmatchcase(path, pattern) or fnmatch.fnmatchcase(layer.name, pattern)
    ]
    if not found:
        names = [layer.name for _, layer in layers]
        raise ConfigError(f"{key} has '{pattern}', which names no layer with weights. {suggest(pattern, names)}")
    return found


def freeze(model: keras.Model, patterns: Sequence[str]) -> None:
    """A batch norm that is not trainable also keeps its statistics, and uses them in training."""
    for layer in (layer for pattern in patterns for layer in _named(model, pattern, "trainer.freeze")):
        layer.trainable = False
    if patterns and not model.trainable_variables:
        raise ConfigError(f"trainer.freeze={list(patterns)} leaves nothing to train. Name fewer layers.")


def by_rate(model: keras.Model, scales: Mapping[str, float]) -> dict[float, list[keras.Variable]]:
    """Returns the trainable weights for each factor of the learning rate, with the plain rate first."""
    factors = {id(variable): 1.0 for variable in model.trainable_variables}
    for pattern, scale in scales.items():
        own = [one for layer in _named(model, pattern, "trainer.rate_scales") for one in layer.trainable_variables]
        if not own:
            raise ConfigError(f"trainer.rate_scales has '{pattern}', which is frozen. Drop it from one of the two.")
        factors |= {id(variable): scale for variable in own}
    return {
        scale: [variable for variable in model.trainable_variables if factors[id(variable)] == scale]
        for scale in sorted(set(factors.values()) or {1.0}, key=lambda scale: (scale != 1, scale))
    }
