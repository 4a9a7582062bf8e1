"""The base of every class that YAML can name: frozen, keyword-only, and checked when built."""

import dataclasses
import os
from typing import Annotated, Any, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator

from datamods.errors import ConfigError, suggest


class SettingError(ConfigError):
    """A bad value. The message starts with the setting's name, so that a caller can prefix its place."""


@dataclasses.dataclass(frozen=True)
class Mark:
    """Tells shared code what a setting is for, as in `Annotated[int, Mark("divides")]`. The roles are:

    hint: It bears on listing, as the attribute `detail` of `Hints`.
    divides: It decides the splits, so it cannot change when a run is scored on its own.
    of_the_files: It describes the files of `path`, and is unset when a run is scored on others.
    restated: A run that had it for some files, as `detail` says, must be told it again for others. `unset` is the
        value that says in so many words that there is none.
    """

    role: Literal["hint", "divides", "of_the_files", "restated"]
    detail: str = ""
    unset: str | None = None


DIVIDES, OF_THE_FILES = Mark("divides"), Mark("of_the_files")


class Settings(pydantic.BaseModel):
    """Each annotated attribute is a setting, and the string under it is its comment in the YAML."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    def __init__(self, /, **values: Any) -> None:
        for name in values.keys() - self.attributes().keys():
            raise SettingError(f"{name} is not a setting. {suggest(name, self.attributes())}")
        try:
            super().__init__(**values)
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            name, cause = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
            if name not in values:
                raise SettingError(f"{name} needs a value.") from None
            shown = "" if isinstance(values[name], dict) else f"={values[name]}"
            raise SettingError(f"{name}{shown}: {cause[0].lower()}{cause[1:]}.") from None

    @classmethod
    def attributes(cls) -> dict[str, str]:
        """Returns the attribute that holds each setting: one of the same name, unless the setting has an alias."""
        return {field.alias or name: name for name, field in cls.model_fields.items()}

    @classmethod
    def marked(cls, role: str) -> dict[str, Mark]:
        """Returns the settings that this class or a base gives a role."""
        fields = (item for base in cls.__mro__ if issubclass(base, Settings) for item in base.model_fields.items())
        marks = ((field.alias or name, mark) for name, field in fields for mark in field.metadata)
        return {key: mark for key, mark in marks if isinstance(mark, Mark) and mark.role == role}

    def replace(self, **changes: Any) -> Any:
        """Returns a new object with some settings changed and nothing computed yet."""
        return type(self)(**{key: getattr(self, name) for key, name in self.attributes().items()} | changes)


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("give the lower bound first")
    return pair


def _wide(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] >= pair[1]:
        raise ValueError("the first value should be below the second")
    return pair


_doubled = BeforeValidator(lambda value: (value, value) if isinstance(value, int | float) else value)

Share = Annotated[float, pydantic.Field(ge=0, le=1)]
Fraction = Annotated[float, pydantic.Field(ge=0, lt=1)]
Positive = Annotated[float, pydantic.Field(gt=0)]
NonNegative = Annotated[float, pydantic.Field(ge=0)]
Count = Annotated[int, pydantic.Field(ge=1)]
Whole = Annotated[int, pydantic.Field(ge=0)]
Side = Annotated[int, pydantic.Field(ge=1, le=8192)]
Size = Annotated[tuple[Side, Side], _doubled]
Interval = Annotated[tuple[NonNegative, NonNegative], _doubled, AfterValidator(_ordered)]
PositiveInterval = Annotated[tuple[Positive, Positive], _doubled, AfterValidator(_ordered)]
ShareInterval = Annotated[tuple[Share, Share], _doubled, AfterValidator(_ordered)]
_listed = BeforeValidator(lambda value: (value,) if isinstance(value, int | float) else value)
Mean = Annotated[tuple[float, ...], _listed]
Deviation = Annotated[tuple[Positive, ...], _listed]
ValueRange = Annotated[tuple[float, float], AfterValidator(_wide)]
Location = Annotated[
    str, pydantic.Field(min_length=1), BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)
]
