"""Recent observations, so that a pose that is found late is weighed on the same evidence as the older modes."""

import math
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from mcl_py.events import ORIGIN, Reading
from mcl_py.filters.gaussian_state import POSE, GaussianState
from mcl_py.filters.mixture import MAX_LOG_ODDS, Mode
from mcl_py.geometry import Gaussian, Pose
from mcl_py.localization.lidar.evidence import OtherEvidence, ScanEvidence, is_inside_inverted_wall
from mcl_py.matching.preprocessing import PreprocessedScan
from mcl_py.matching.scan_matcher import ScanMatcher
from mcl_py.models.base import SensorModel
from mcl_py.models.lidar import UNSEEN_FIT, ScanFit

MAX_KEYFRAME_COUNT = 20
MAX_HISTORY_GAIN = 4.0  # nats; among many paths, one has fitted well by chance, so later scans must confirm it

_DRIFT_PER_METER = Gaussian.from_std(ORIGIN, 0.03, 0.01).covariance  # of the path, relative to an imperfect map


class Observation(NamedTuple):
    reading: Reading
    model: SensorModel[Any]
    scan: PreprocessedScan | None  # None for another kind of reading
    odometry: Pose  # of the lidar odometry
    novelty: float  # the number of independent readings that it is worth; 0 if it only replaces its sensor's last one


class Keyframe(NamedTuple):
    observation: Observation
    evidence: ScanEvidence | OtherEvidence
    background_log_weight: float  # before the observation
    kidnap_log_weight: float  # of a path that begins at it


class PathWeight(NamedTuple):
    log_weight: float
    max_gain: float  # on the background: fitting better than the other modes did is no evidence for the map itself
    is_one_view: bool  # whether the path begins at the newest keyframe
    has_entered_wall: bool = False  # see `Mode`


class ObservationHistory:
    """About one keyframe for each independent reading of each sensor."""

    def __init__(self) -> None:
        self._keyframes: deque[Keyframe] = deque(maxlen=MAX_KEYFRAME_COUNT)

    def clear(self) -> None:
        self._keyframes.clear()

    def add_keyframe(self, keyframe: Keyframe) -> None:
        """Append a keyframe, which absorbs its sensor's previous one unless both are independent."""
        observation = keyframe.observation
        for index in reversed(range(len(self._keyframes))):
            previous = self._keyframes[index]
            if previous.observation.reading.sensor != observation.reading.sensor:
                continue
            if not observation.novelty or max(previous.observation.novelty, observation.novelty) < 1:
                del self._keyframes[index]
                keyframe = Keyframe(
                    observation._replace(novelty=previous.observation.novelty + observation.novelty),
                    keyframe.evidence,
                    previous.background_log_weight,
                    max(previous.kidnap_log_weight, keyframe.kidnap_log_weight if observation.novelty else -math.inf),
                )
            break
        self._keyframes.append(keyframe)

    def weigh_path(self, mode: Mode, matcher: ScanMatcher) -> PathWeight:
        """Return the weight that a new mode would have if it had always been listed.

        The mode has been weighed on the newest keyframe, from which it is tracked backward. Its path begins in the
        background before the oldest keyframe, or with a kidnap before any one, whichever is likeliest.
        """
        state, fit, log_likelihood = mode.state, mode.fit, mode.log_likelihood
        later = None
        total = gain = 0.0
        has_entered_wall = False
        best = PathWeight(-math.inf, 0.0, True)
        for keyframe in reversed(self._keyframes):
            observation = keyframe.observation
            if later:
                step = later.observation.odometry.to(observation.odometry)
                state = state.predict_motion(step, _DRIFT_PER_METER * (step.length + abs(step.yaw)))
                state, fit, log_likelihood = _evaluate_observation(observation, state, matcher)
                has_entered_wall |= is_inside_inverted_wall(matcher.grid, state.pose)
            total += observation.novelty * keyframe.evidence.compute_log_ratio(log_likelihood)
            gain += observation.novelty * keyframe.evidence.compute_max_gain(log_likelihood, fit)
            if later is None:
                gain_limit = gain + MAX_HISTORY_GAIN
            gain = min(gain, gain_limit)
            if keyframe.kidnap_log_weight + total < best.log_weight - 2 * MAX_LOG_ODDS:
                return best
            best = max(best, PathWeight(keyframe.kidnap_log_weight + total, gain, later is None, has_entered_wall))
            later = keyframe
        log_weight = self._keyframes[0].background_log_weight + total
        return max(best, PathWeight(log_weight, gain, len(self._keyframes) == 1, has_entered_wall))


def _evaluate_observation(
    observation: Observation, state: GaussianState, matcher: ScanMatcher
) -> tuple[GaussianState, ScanFit, float]:
    """Return the state after the observation, and the fit and the log-likelihood at its mean."""
    fit = UNSEEN_FIT
    if observation.scan:
        state, fit = matcher.refine_state(observation.scan, state, 1.0)
    values = observation.model.log_likelihood(state.mean[POSE, np.newaxis], observation.reading)
    return state, fit, fit.visibility_log_likelihood + float(np.nan_to_num(values[0], nan=-math.inf).clip(-1e6, 1e6))
