"""Joins the stages: the sampler picks, the datamodule reads, the augmenter plans, and a feed renders."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from datamods.augment import Op
from datamods.augment.augmenter import Augmenter, check_alternatives
from datamods.augment.plan import Plan
from datamods.draws import Draws
from datamods.errors import ConfigError
from datamods.pipeline.feed import ENDLESS, Feed, Planned, ReplicaSlice
from datamods.pipeline.sampling import Picks, Shuffled

if TYPE_CHECKING:
    from datamods.pipeline.module import DataModule


class Batcher:
    def __init__(self, module: "DataModule", sampler: Shuffled) -> None:
        self._module, self._data, self.sampler = module, module.data, sampler
        finishes = module.finish.__qualname__ != "DataModule.finish"  # The base's own does nothing.
        self._finish, self.augmenter = module.finish if finishes else None, functools.cache(self._augmenter)

    def _augmenter(self, training: bool, augmented: bool, part: str = "both") -> Augmenter:
        ops = self._module.ops() if augmented else {}
        check_alternatives(self._module.augment or {})
        for name, op in ops.items():
            if type(op) is Op:
                raise ConfigError(
                    f"data.augment.{name} is no op. Give it a _target_, or in Python an object such as Flip()."
                )
            if op.part not in ("both", *self.sampler.parts):
                raise ConfigError(f"data.augment.{name}.part={op.part} needs episodes. Set it to both.")
        return Augmenter(
            {name: op for name, op in ops.items() if op.part in ("both", part)}, self._module.canvas(training)
        )

    def check(self) -> None:
        """Raises whatever the settings would at the first batch, without reading an example."""
        for name in self._data.splits:
            picks = self.sampler.evaluation(name, np.arange(1))
            self._labels(name, picks, self.augmenter(False, False))
        canvas = self.augmenter(False, False).canvas
        field, stated = canvas.fields.get(canvas.input), tuple(canvas.frame.value_range)
        if field and not self._finish and tuple(field.value_range) != stated:
            raise ConfigError(
                f"The Frame has value_range={stated}, but the Field '{canvas.input}' gives {field.value_range}, and no "
                "`finish` changes that. Give both the same."
            )
        for part in self.sampler.parts:
            self.augmenter(True, True, part)

    def _labels(self, split: str, picks: Picks, augmenter: Augmenter) -> dict[str, np.ndarray]:
        """Returns the source's `label`, if the canvas asks for one and the sampler has not given its own."""
        if "label" in augmenter.canvas.fields and "label" not in picks.fields and self._data.labelling.names:
            return {"label": self._data.labelling.ids(*self._data.parts(split))[picks.index]}
        return {}

    def _read(self, split: str, augmenter: Augmenter, picks: Picks) -> Plan:
        picks = dataclasses.replace(picks, in_place={*augmenter.pictures, augmenter.canvas.input})
        known = {"index": picks.index} | self._labels(split, picks, augmenter) | picks.fields
        return augmenter.plan(known | self._module.read(self._data.split(split), picks), picks.draws)

    def plan(self, split: str, picks: Picks, augmented: bool) -> Planned:
        """Finds the examples and draws their ops. A mixing op's partners come from the whole split."""

        def planner(picks: Picks, part: str) -> Plan:
            augmenter = self.augmenter(picks.draws is not None, augmented, part)
            plan = self._read(split, augmenter, picks)
            if picks.draws and augmenter.mixes:
                draws, index = picks.draws.named("partner"), self._data.split(split).index
                plan.fields["partner_index"] = partners = index[draws.integers(0, len(index) - 1)]
                keys = draws.named("draws").keys
                augmenter.mix(
                    plan, picks.draws, lambda at: self._read(split, augmenter, Picks(partners[at], Draws(keys[at])))
                )
            return plan

        return self.sampler.plan(picks, planner)

    def _reading(self, split: str) -> dict[str, Any]:
        table = self._data.split(split).table
        return {"decodes": table.decodes, "at_once": table.at_once}

    def training(self, start_step: int, context: Any = None) -> Feed:
        if start_step < 0:
            raise ConfigError(f"start_step={start_step} should be 0 or more.")
        replicas = ReplicaSlice.of(context)
        return Feed(
            lambda positions: self.plan("train", self.sampler.training(positions), augmented=True),
            self._finish,
            size=replicas.divide(self.sampler.batch_size),
            replicas=replicas,
            steps=range(start_step, ENDLESS),
            **self._reading("train"),
        )

    def evaluation(self, split: str, context: Any = None) -> Feed:
        """Pictures that have no frame are given whole, and so one at a time."""
        sampler, replicas, augmenter = self.sampler, ReplicaSlice.of(context), self.augmenter(False, False)
        count, alone = sampler.count(split), bool(augmenter.pictures) and not augmenter.size
        size = 1 if alone else -(-sampler.batch_size // replicas.total)

        def plan(positions: np.ndarray) -> Planned:
            render, copied = self.plan(split, sampler.evaluation(split, positions.clip(0, count - 1)), augmented=False)
            return Planned(
                lambda start, stop: sampler.padded(render(start, stop), positions[start:stop] < count), copied
            )

        steps = range(-(-count // (size * replicas.total)))
        return Feed(plan, self._finish, size=size, replicas=replicas, steps=steps, alone=alone, **self._reading(split))
