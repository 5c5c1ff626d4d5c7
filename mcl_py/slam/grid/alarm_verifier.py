"""Recognizing false kidnap alarms from the scans that follow them."""

from collections import deque
from typing import NamedTuple

from mcl_py.geometry import Gaussian, Pose
from mcl_py.matching.preprocessing import PreprocessedScan
from mcl_py.slam.grid.keyframe_store import KeyframeStore
from mcl_py.slam.grid.loop_verifier import LoopMatch
from mcl_py.slam.grid.pose_graph import KIDNAP_COVARIANCE, Edge, PoseGraph
from mcl_py.slam.grid.revisit_matcher import MIN_OVERLAP, match_submap
from mcl_py.slam.grid.submap import Keyframe, Submap

REFERENCE_KEYFRAME_COUNT = 32  # before an alarm
VERIFICATION_NODE_COUNT = 12  # after an alarm
MAX_UNMATCHED_RATIO = 5.0  # of 1 - overlap, to its mean before the alarm; this rejects a similar location
MIN_LOW_OVERLAP_SCORE = 0.12  # of a match under MIN_OVERLAP, as when a door reveals a mostly unmapped area
MAX_CORRECTION_M = 0.4  # from the pose that odometry predicts
MAX_CORRECTION_RAD = 0.05


class _Alarm(NamedTuple):
    source: int  # the last node before the alarm
    target: int  # the first node after it
    reference: Submap  # the keyframes before it
    source_pose: Pose  # in the frame of `reference`
    min_overlap: float


class AlarmVerifier:
    """Matches the keyframes after a kidnap alarm with those before it.

    Ground returns, doors and crowds corrupt only a few scans. After such a false alarm, a later scan fits again at the
    pose that odometry predicts.
    """

    def __init__(self, graph: PoseGraph, store: KeyframeStore) -> None:
        self._graph = graph
        self._store = store
        self._keyframes: deque[Keyframe] = deque(maxlen=REFERENCE_KEYFRAME_COUNT)
        self._alarms: list[_Alarm] = []

    def add_alarm(self, source: int, target: int, source_odometry_pose: Pose, mean_overlap: float) -> None:
        """Register an alarm between two nodes. `mean_overlap` is that of the lidar odometry's scans before it."""
        if self._keyframes:
            reference = Submap(list(self._keyframes), self._store.params, self._store.spacing)
            source_pose = reference.odometry_pose.to(source_odometry_pose)
            min_overlap = 1 - MAX_UNMATCHED_RATIO * (1 - mean_overlap)
            self._alarms.append(_Alarm(source, target, reference, source_pose, min_overlap))

    def verify_keyframe(self, node: int, keyframe: Keyframe, scan: PreprocessedScan) -> Edge | None:
        """Dismiss the alarms that the keyframe of `node` disproves, and return the loop edge that spans them."""
        self._keyframes.append(keyframe)
        alarms = self._alarms = [alarm for alarm in self._alarms if node - alarm.target < VERIFICATION_NODE_COUNT]
        for index, alarm in enumerate(alarms):
            if edge := self._match_reference(alarm, node, keyframe, scan):
                self._graph.clear_kidnap_flags(alarm.target)
                del alarms[index:]
                return edge
        return None

    def _match_reference(self, alarm: _Alarm, node: int, keyframe: Keyframe, scan: PreprocessedScan) -> Edge | None:
        reference = alarm.reference
        pose = reference.odometry_pose.to(keyframe.odometry_pose)
        prior = Gaussian(alarm.source_pose.to(pose), KIDNAP_COVARIANCE)
        edge, overlap = match_submap(reference, alarm.source, alarm.source_pose, node, scan.surfels, prior)
        correction = prior.pose.to(edge.measurement.pose)
        is_predicted = correction.length < MAX_CORRECTION_M and abs(correction.yaw) < MAX_CORRECTION_RAD
        if overlap < alarm.min_overlap or edge.is_dead_reckoned or not is_predicted:
            return None
        conflict = reference.compute_conflict(scan.surfels, alarm.source_pose @ edge.measurement.pose)
        score = LoopMatch(edge, overlap, conflict).score
        return edge if score >= (0.0 if overlap >= MIN_OVERLAP else MIN_LOW_OVERLAP_SCORE) else None
