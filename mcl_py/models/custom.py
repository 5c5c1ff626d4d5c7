"""The models that a user can replace in every particle filter."""

from collections import ChainMap
from collections.abc import MutableMapping
from typing import Any

from mcl_py.errors import MessageError
from mcl_py.models.base import SensorModel
from mcl_py.models.motion import MotionModel


class ModelOwner:
    """Base class of the filters that accept custom models. These survive changes of the parameters and of the map."""

    def __init__(self) -> None:
        self._built_in_models: dict[type, SensorModel[Any]] = {}
        self._custom_motion_model: MotionModel | None = None
        self.models: MutableMapping[type, SensorModel[Any]] = ChainMap({}, self._built_in_models)  # by reading type

    @property
    def motion_model(self) -> MotionModel | None:
        """The custom motion model, or None for the one that the parameters select."""
        return self._custom_motion_model

    @motion_model.setter
    def motion_model(self, model: MotionModel | None) -> None:
        self._custom_motion_model = model
        self._update_motion_model()

    def _update_motion_model(self) -> None:
        """Start using `motion_model`."""
        raise NotImplementedError

    def _get_sensor_model(self, reading: object) -> SensorModel[Any]:
        try:
            return self.models[type(reading)]
        except KeyError:
            name = type(reading).__name__
            raise MessageError(f"no sensor model takes a {name}; add one to the filter's models") from None
