"""What few-shot images and embeddings share: class splits, episodes, and plain labelled batches."""

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from datamods import pictures
from datamods.augment.ops import per_example
from datamods.draws import Draws, mix, name_hash, root_key
from datamods.errors import ConfigError, DataError
from datamods.formats.meta_dataset import Spec
from datamods.pipeline.episodes import Classes, Episode, Sampler, draw_episodes
from datamods.pipeline.feed import Batch
from datamods.pipeline.module import DataModule, Picks, divided
from datamods.pipeline.source import SPLITS
from datamods.pipeline.splits import Split, apart, held_out, hold_out
from datamods.pipeline.table import Examples, JoinedTable
from datamods.settings import Count, Location, NonNegative
from datamods.sources.few_shot import LabelledSource
from datamods.sources.labels import class_caption, relabelled

_HALVES = ("support", "query")


@dataclasses.dataclass(frozen=True)
class Part:
    """The examples that one data set gives to one split, with the label of every example of its source."""

    spec: Spec
    split: Split
    labels: np.ndarray

    def with_split(self, split: Split) -> "Part":
        return Part(self.spec, split, self.labels)

    def members(self) -> dict[int, np.ndarray]:
        labels = self.labels[self.split.index]
        order = np.argsort(labels, kind="stable")
        classes, starts = np.unique(labels[order], return_index=True)
        return dict(zip(classes.tolist(), np.split(self.split.index[order], starts[1:])))


class Episodic(DataModule):
    """Episodes have `support_` and `query_` fields [E, N, ...]; plain batches have the field and `label`."""

    field: ClassVar[str]

    path: Location | list[Location] | None = None  # type: ignore[assignment]
    """a data set, or a list of them; null uses demo data"""
    weights: list[NonNegative] | None = None
    """how often a training episode comes from each data set of path; null is equally often"""
    val_fraction: float = DataModule.model_fields["val_fraction"]  # type: ignore[assignment]
    """share held out if the data gives no validation split: of classes for episodes, of examples otherwise"""
    batch_size: Count | None = None  # type: ignore[assignment]
    """episodes, or examples, in a global batch; null is 2 episodes or 64 examples"""
    classes: list[str] | None = None
    """plain batches: class names in the order of their ids; null takes them from the training data"""
    episode: Episode | None = Episode()
    """null gives plain labelled batches"""

    @abstractmethod
    def source(self, path: str) -> LabelledSource: ...

    @abstractmethod
    def draw_one(self, value: np.ndarray) -> np.ndarray:
        """Shows one image or embedding."""

    def inputs(self, split: Split) -> Iterator[np.ndarray]:
        """Yields a split's finished images or embeddings in order, a few at a time and outside any episode."""
        for start in range(0, len(split), 128):
            yield self.scaled(
                tf.cast(split.table.read(split.index[start : start + 128])[self.field], tf.float32)
            ).numpy()

    def scaled(self, values: tf.Tensor) -> tf.Tensor:
        return values

    @property
    def episodic(self) -> bool:
        return self.episode is not None

    @property
    def global_batch(self) -> int:
        return self.batch_size or (2 if self.episode else 64)

    @functools.cached_property
    def _paths(self) -> list[str]:
        return list(map(self.local, self.path)) if isinstance(self.path, list) else [self.location]

    def _open_parts(self, path: str, limit: int | None = None) -> tuple[Part, dict[str, Split]]:
        """Returns a whole data set, and the splits that it defines."""
        source = self.source(path)
        everything, spec = self.open(source, limit), source.spec
        labels = everything.table.catalog["label"]
        if spec.counts and not limit and not self.skip_bad:
            found = np.bincount(labels[everything.index], minlength=len(spec.counts))
            for label in np.flatnonzero(found != spec.counts)[:1]:
                raise DataError(
                    f"{source.files[label]} holds {found[label]} records, but the spec says {spec.counts[label]}. "
                    "Copy it again, correct the spec, or accept it with data.skip_bad=true."
                )
        if spec.splits is None:
            if len(splits := divided(everything)) > 1 and self.episode:
                raise DataError(
                    f"{path} has classes in more than one split folder, but episodes must be scored on unseen classes. "
                    "Give data.path one of those folders, or set data.episode=null."
                )
            return Part(spec, everything, labels), splits
        kinds = np.array(spec.splits)[labels[everything.index]]
        return Part(spec, everything, labels), {
            SPLITS[k]: everything.where(kinds == k) for k in np.unique(kinds).tolist()
        }

    def _hold_out_classes(self, whole: Part, train: Split) -> tuple[Split, Split]:
        """Holds out whole superclasses where there are any, and enough classes for an episode if possible."""
        assert self.episode
        labels, spec = whole.labels[train.index], whole.spec
        owner = {} if spec.graph else {label: family[0] for family in spec.families for label in family}
        classes, fewest = np.unique(labels), self.episode.ways or self.episode.min_ways
        groups = np.array([name_hash(spec.names[owner.get(label, label)]) for label in classes.tolist()])
        fraction, step = self.val_fraction, 1 / len(set(groups))
        while (held := held_out(groups, None, fraction)).sum() < fewest and 0 < fraction < 1:
            fraction += step
        if self.val_fraction and min(held.sum(), (~held).sum()) < fewest:
            raise DataError(
                f"{train.table.source.path}: {len(classes)} classes cannot be split into two sets of {fewest}, "
                "for training and validation. Lower data.episode.ways, or set data.val_path or data.val_fraction=0."
            )
        chosen = np.isin(labels, classes[held])
        return train.where(~chosen), train.where(chosen)

    @functools.cached_property
    def parts(self) -> dict[str, list[Part]]:
        """For each split, the part of every data set that has one."""
        paths = self._paths
        if not paths or (self.weights is not None and len(self.weights) != len(paths)):
            raise ConfigError("data.path should name at least one data set, and data.weights give one weight for each.")
        parts: dict[str, list[Part]] = {}
        for name, path in self.evaluation_paths().items():
            whole, splits = self._open_parts(path)
            if self.episode and whole.spec.splits and name not in splits:
                raise DataError(f"{path} defines no {name} classes. Give other data as data.{name}_path.")
            parts[name] = [whole.with_split(splits.get(name, whole.split))]
        given = {name: part for name, (part,) in parts.items()}
        for path in paths:
            whole, splits = self._open_parts(path, self.limit)
            if not self.episode and whole.spec.splits:  # Pretraining never sees the other classes.
                splits = {name: split for name, split in splits.items() if name == "train"}
            if "train" in splits:
                for name, part in given.items():
                    splits["train"] = apart(splits["train"], part.split, name)
                if "val" not in splits | given and not (self.episode and "test" in splits):
                    train = splits["train"]
                    held = self._hold_out_classes(whole, train) if self.episode else hold_out(train, self.val_fraction)
                    splits["train"], splits["val"] = held
            for name in (name for name, split in splits.items() if name not in given and len(split)):
                parts.setdefault(name, []).append(whole.with_split(splits[name]))
        if self.episode and not self.episode.own_ids:
            self._refuse_shared_classes(parts, given)
        if not parts:
            raise DataError(f"{paths[0]} has no training classes, so it gives no plain batches. Use episodes.")
        return {name: parts[name] for name in SPLITS if name in parts}

    def _refuse_shared_classes(self, parts: dict[str, list[Part]], given: dict[str, Part]) -> None:
        for name, part in given.items():
            names = {part.spec.names[label] for label in part.members()}
            for other, theirs in [(key, one) for key in parts if key != name for one in parts[key]]:
                if shared := names & {theirs.spec.names[label] for label in theirs.members()}:
                    raise DataError(
                        f"data.{name}_path shares {len(shared)} classes with the {other} split, such as "
                        f"'{min(shared)}', but episodes must be scored on unseen classes. Remove them, or if they "
                        "only have the same names or numbers, set data.episode.own_ids=true."
                    )

    @functools.cached_property
    def splits(self) -> dict[str, Split]:
        splits = {}
        for name, parts in self.parts.items():
            splits[name] = parts[0].split
            if len(parts) > 1:
                table = JoinedTable([part.split.table for part in parts])
                splits[name] = Split(table, np.concatenate([p.split.index + at for p, at in zip(parts, table.starts)]))
        firsts = {table.source.path: table.read(table.index[:1])[self.field].shape[1:] for table in self.tables}
        if len(set(firsts.values())) > 1:
            raise DataError(f"The data sets differ in shape: {firsts}. Use embeddings from one model.")
        return splits

    def dataset_names(self, split: str) -> list[str]:
        names = [part.spec.name for part in self.parts[split]]
        return [name if names.count(name) == 1 else f"{name}_{number}" for number, name in enumerate(names)]

    @functools.cached_property
    def _train_classes(self) -> list[list[str]]:
        """For each training data set, the names of the classes that plain batches number."""
        specs = [part.spec for part in self.parts.get("train", ())]
        return [
            [name for at, name in enumerate(spec.names) if not spec.splits or spec.splits[at] == 0] for spec in specs
        ]

    @functools.cached_property
    def class_names(self) -> list[str]:
        if self.classes or len(self._train_classes) == 1:
            return self.classes or self._train_classes[0]
        titles = self.dataset_names("train") if self._train_classes else []
        return [f"{title}/{name}" for title, names in zip(titles, self._train_classes) for name in names]

    def class_counts(self, split: str) -> dict[str, int]:
        parts = self.parts[split]
        titles = [f"{title}/" if len(parts) > 1 else "" for title in self.dataset_names(split)]
        return {
            t + p.spec.names[label]: len(rows) for t, p in zip(titles, parts) for label, rows in p.members().items()
        }

    def fitted(self) -> dict[str, Any]:
        return {} if self.episode or len(self._train_classes) != 1 else {"classes": self.class_names}

    @functools.cached_property
    def labels(self) -> dict[Split, np.ndarray]:
        """For each split, the class of every example of its table: in episodes, the id within its own data set."""
        tables = [part.split.table for part in self.parts.get("train", ())]
        starts = np.cumsum([0, *map(len, self._train_classes)])

        def numbered(part: Part) -> np.ndarray:
            if self.episode:
                return part.labels
            named = part.spec.names if part.spec.counts else None
            if len(tables) > 1 and part.split.table in tables:
                number = tables.index(part.split.table)
                return relabelled(part.split, self._train_classes[number], named) + starts[number]
            if len(tables) > 1:
                raise ConfigError("Plain batches from several data sets cannot use data.val_path or data.test_path.")
            return relabelled(part.split, self.class_names, named)

        return {self.splits[name]: np.concatenate(list(map(numbered, parts))) for name, parts in self.parts.items()}

    @functools.cached_property
    def _samplers(self) -> dict[str, list[Sampler]]:
        assert self.episode
        samplers: dict[str, list[Sampler]] = {name: [] for name in self.parts}
        for name, parts in self.parts.items():
            start = 0
            for part in parts:
                members = {label: rows + start for label, rows in part.members().items()}
                title = f"{part.split.table.source.path} ({name} split)"
                classes = Classes(title, members, part.spec.names, part.spec.families, part.spec.graph)
                samplers[name].append(Sampler(self.episode, classes))
                start += len(part.labels)
        return samplers

    @functools.cached_property
    def _odds(self) -> np.ndarray:
        """The cumulative chances of the data sets that have training classes."""
        weights = dict(zip(self._paths, self.weights or [1] * len(self._paths)))
        totals = np.cumsum([weights[part.split.table.source.path] for part in self.parts["train"]])
        if not totals[-1]:
            raise ConfigError("data.weights gives no weight to any data set that has training classes. Raise one.")
        return totals / totals[-1]

    def _episodes(self, split: str, which: np.ndarray, draws: Draws, training: bool) -> Picks:
        """Here `index` is [E, support + query], with -1 in padding, and there is one stream to an episode."""
        index, label = draw_episodes(self._samplers[split], which, draws)
        return Picks(index, draws.named("examples") if training else None, {"label": label, "dataset": which})

    def count(self, split: str) -> int:
        count = super().count(split)
        return self.episode.count * len(self.parts[split]) if self.episode else count

    @property
    def steps_per_epoch(self) -> int:
        places = self.episode.support_size + self.episode.query_size if self.episode else 1
        return -(-super().steps_per_epoch // places)

    def train_picks(self, positions: np.ndarray) -> Picks:
        if not self.episode:
            return super().train_picks(positions)
        self.split("train")
        draws = Draws(mix(root_key(self.seed, "episodes"), positions))
        return self._episodes("train", np.searchsorted(self._odds, draws.uniform(), "right"), draws, training=True)

    def eval_picks(self, split: str, positions: np.ndarray) -> Picks:
        if not self.episode:
            self.labels  # noqa: B018 - finds stray classes at set-up
            return super().eval_picks(split, positions)
        which, numbers = np.divmod(positions, self.episode.count)
        return self._episodes(split, which, Draws(mix(root_key(0, f"{split} episodes"), numbers)), training=False)

    def read(self, split: Split, picks: Picks) -> Examples:
        return split.table.read(picks.index) | {"label": self.labels[split][picks.index]}

    def compact(self, split: str, picks: Picks, augmented: bool) -> Batch:
        """Support and query are planned apart, so that an op for one costs the other nothing."""
        if not self.episode:
            return super().compact(split, picks, augmented)
        batch, support = {"dataset": picks.fields["dataset"]}, self.episode.support_size
        for half, places in zip(_HALVES, (slice(support), slice(support, None))):
            index = np.ascontiguousarray(picks.index[:, places])
            rows = np.where(valid := index >= 0, index, index[:, :1])
            draws = picks.draws and Draws(mix(picks.draws.keys[:, None], rows).ravel())
            examples = self.read(self.split(split), Picks(rows.ravel(), draws))
            classes = np.where(valid, examples.pop("label").reshape(rows.shape), -1)
            fields = self.augmenter(draws is not None, augmented, half).plan(examples, draws)
            fields[self.field] = fields[self.field].reshape(*rows.shape, *fields[self.field].shape[1:])
            fields |= {
                "index": index,
                "valid": valid,
                "class": classes,
                "label": picks.fields["label"][:, places].copy(),
            }
            batch |= {f"{half}_{name}": value for name, value in fields.items()}
        return batch

    def padded(self, batch: Batch, valid: np.ndarray) -> Batch:
        if not self.episode:
            return super().padded(batch, valid)
        marks = {f"{half}_valid": batch[f"{half}_valid"] & valid[:, None] for half in _HALVES}
        return batch | marks | {"valid": valid}

    def process(self, training: bool, augmented: bool, compact: Batch) -> Batch:
        if not self.episode:
            return super().process(training, augmented, compact)
        batch = {name: value for name, value in compact.items() if not name.startswith(_HALVES)}
        for half in _HALVES:
            fields = {name.removeprefix(f"{half}_"): value for name, value in compact.items() if name.startswith(half)}
            shape = fields[self.field].shape
            fields[self.field] = tf.reshape(fields[self.field], [-1, *shape[2:]])
            fields = self.finish(self.augmenter(training, augmented, half).apply(fields))
            fields[self.field] = tf.reshape(fields[self.field], shape)
            if self.episode.varies:
                fields[self.field] = tf.where(per_example(fields["valid"], fields[self.field]), fields[self.field], 0.0)
            batch |= {f"{half}_{name}": value for name, value in fields.items()}
        return batch

    def finish(self, batch: Batch) -> Batch:
        return batch | {self.field: self.scaled(batch[self.field])}

    def pair(self, batch: Batch) -> tuple[Any, tf.Tensor]:
        """For episodes, the inputs are a dict of the support set, its labels, and the queries."""
        if not self.episode:
            return batch[self.field], batch["label"]
        return {name: batch[name] for name in (f"support_{self.field}", "support_label", f"query_{self.field}")}, batch[
            "query_label"
        ]

    def draw(self, example: Batch) -> np.ndarray:
        """An episode has a row for each class: support, then a bar, then queries; at most 10 rows and 5 of each."""
        if not self.episode:
            return pictures.enlarged(self.draw_one(example[self.field]))
        rows = []
        for way in range(min(example["support_label"].max() + 1, 10)):
            halves = [example[f"{half}_{self.field}"][example[f"{half}_label"] == way][:5] for half in _HALVES]
            support, query = (
                pictures.beside(*(pictures.enlarged(self.draw_one(v), 64) for v in half)) for half in halves
            )
            rows.append([support, np.full((len(support), 6, 3), pictures.PALETTE[1 + way]), query])
        return pictures.sheet(rows, gap=3)

    def caption(self, example: Batch) -> str:
        if self.episode:
            sizes = [example[f"{half}_valid"].sum() for half in _HALVES]
            return f"{example['support_label'].max() + 1} ways: {sizes[0]} support | {sizes[1]} query"
        return class_caption(self.class_names, example["label"])
