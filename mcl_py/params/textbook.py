"""Parameters of the textbook particle filter, and the presets that configure it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mcl_py.errors import ParameterError
from mcl_py.params.schema import P, Parameters, declare_param
from mcl_py.yaml_files import read_yaml

NO_PRESET = "none"
PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.yaml"))}


def _declare_textbook(name: str, default: Any, help: str, unit: str = "", **limits: Any) -> Any:
    bounds: dict[str, Any] = {} if isinstance(default, bool | str) else {"low": 0, "high": 1e3}
    return declare_param(default, help, unit, name=f"plain.{name}", **(bounds | limits))


@dataclass(frozen=True)
class TextbookParams(Parameters):
    """Presets and the textbook filter"""

    preset: str = declare_param(
        NO_PRESET,
        "Settings of the textbook filter for a classroom or a competition. Parameters that you set override them",
        choices=(NO_PRESET, *PRESETS),
        aliases={"": NO_PRESET},
    )
    plain_rate: float = _declare_textbook(
        "rate", 10.0, "Updates per second, each with every sensor's last value", "Hz", low=0.01
    )
    plain_start_std: float = _declare_textbook(
        "start_std", 0.05, "Minimum standard deviation of the initial x and y", "m", low=1e-4
    )
    plain_start_yaw_std: float = _declare_textbook(
        "start_yaw_std", 0.087, "Minimum standard deviation of the initial heading", "rad", low=1e-4
    )
    plain_known_x: float | None = _declare_textbook(
        "known_x", None, "Fix all particles at this x. Auto: estimate it", "m", low=-1e3
    )
    plain_motion: str = _declare_textbook(
        "motion",
        "usual",
        "Motion noise: `fixed`, `linear` (the alphas scale standard deviations), or `usual` (`robot_model_type`)",
        choices=("usual", "fixed", "linear"),
    )
    plain_motion_std: float = _declare_textbook("motion_std", 0.01, "The `fixed` noise on x and y, at each update", "m")
    plain_redraw_outside: bool = _declare_textbook(
        "redraw_outside", False, "Replace particles outside free space by random ones"
    )
    plain_score: str = _declare_textbook(
        "score",
        "mixture",
        "Likelihood function. `mixture` models obstacles",
        choices=("mixture", "gaussian", "quartic"),
    )
    plain_cone: bool = _declare_textbook(
        "cone", True, "Expect the shortest range in the field of view, not that of one ray"
    )
    plain_no_return_range: float = _declare_textbook(
        "no_return_range", 0.0, "Range substituted for no return. 0: it is skipped", "m"
    )
    plain_no_return_std: float = _declare_textbook(
        "no_return_std", 0.5, "Standard deviation of that range", "m", low=1e-4
    )
    plain_weight_floor: float = _declare_textbook("weight_floor", 0.0, "Added to each particle's likelihood")
    plain_skip_turn_rate: float = _declare_textbook(
        "skip_turn_rate", 0.0, "Skip measurement updates above this turn rate. 0: never skip", "rad/s"
    )
    plain_rescatter_below: float = _declare_textbook(
        "rescatter_below", 0.0, "Reinitialize all particles if no likelihood reaches this"
    )
    plain_resampler: str = _declare_textbook(
        "resampler", "low_variance", "The resampling algorithm", choices=("low_variance", "multinomial")
    )
    plain_resample_distance: float = _declare_textbook(
        "resample_distance", 0.0, "Resample after this distance too. 0: never", "m"
    )
    plain_resample_period: float = _declare_textbook(
        "resample_period", 0.0, "Resample after this time too. 0: never", "s"
    )
    plain_resample_min_weight: float = _declare_textbook(
        "resample_min_weight", 0.0, "Do not resample if no likelihood reaches this"
    )
    plain_jitter: float = _declare_textbook("jitter", 0.0, "Noise on x and y after resampling", "m")
    plain_estimate: str = _declare_textbook(
        "estimate", "cloud", "The mean of all particles, or of their heaviest cluster", choices=("cloud", "cluster")
    )
    plain_sure_spread: float = _declare_textbook(
        "sure_spread", 0.15, "The status is `tracking` below this position standard deviation", "m"
    )

    def updated(self: P, changes: Mapping[str, Any]) -> P:
        """Return a copy with `changes`. A new `preset` sets each parameter that the user has not changed."""
        assert isinstance(self, TextbookParams)
        preset = self.get_spec("preset").parse_value(changes.get("preset", self.preset))
        if preset != self.preset:
            old = _load_preset(self.preset)
            new = _load_preset(preset)
            specs = [self.get_spec(name) for name in old | new]
            unset = [spec for spec in specs if getattr(self, spec.attribute) == old.get(spec.name, spec.default)]
            changes = {spec.name: new.get(spec.name, spec.default) for spec in unset} | dict(changes)
        return Parameters.updated(self, changes)


@cache
def _load_preset(preset: str) -> dict[str, Any]:
    return {} if preset == NO_PRESET else read_yaml(PRESETS[preset], "preset", ParameterError)
