"""Compares what a running estimator publishes with the simulator's ground truth."""

import math
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from nav_msgs.msg import Odometry

from mcl_py.errors import MclError
from mcl_py.evaluation.run import Run, Trajectory
from mcl_py.geometry import Gaussian, Pose
from mcl_py.ros.demo.harness import Client
from mcl_py.ros.topics.endpoints import LATCHED_QOS
from mcl_py.sources.messages.parsing import get_stamp, initial_pose_from_message, pose_from_message

RECENT_TRUE_POSE_COUNT = 500  # enough to cover the stamp of the latest estimate


class LiveScorer:
    def __init__(self, client: Client, pose_topic: str) -> None:
        self.odometry: list[Pose] = []
        self.diagnostics: dict[str, str] = {}  # the estimator's latest values
        self._statuses: list[str] = []
        self._true_poses: list[tuple[int, Pose]] = []
        self._estimates: list[tuple[int, Gaussian, str, float]] = []  # stamp, pose, status, fit
        client.node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)
        client.node.create_subscription(PoseStamped, "true_pose", self._on_true_pose, 100)
        client.node.create_subscription(PoseWithCovarianceStamped, pose_topic, self._on_pose, LATCHED_QOS)
        client.node.create_subscription(Odometry, "odom", self._on_odometry, 100)

    def get_reference(self) -> Trajectory:
        return Trajectory.from_samples(self._true_poses)

    def get_run(self) -> Run:
        if not self._estimates:
            raise MclError("no pose was ever confirmed; try a longer demo, or another seed")
        stamps, gaussians, status, fit = zip(*self._estimates, strict=True)
        poses, covariances = zip(*gaussians, strict=True)
        return Run(np.array(stamps), np.array(poses), np.array(covariances), np.array(status), np.array(fit))

    def format_status_line(self) -> str:
        """Return a line with every status since the last call, and the latest fit and position error."""
        line = f"{' > '.join(self._statuses):<16}"
        self._statuses = self._statuses[-1:]
        if not self._estimates:
            return f"{line} no pose yet"
        stamp, (pose, _), _, fit = self._estimates[-1]
        reference = Trajectory.from_samples(self._true_poses[-RECENT_TRUE_POSE_COUNT:])
        error = math.dist(pose[:2], reference.interpolate_poses(np.array([stamp]))[0, :2])
        return f"{line} fit {100 * fit:3.0f} %" + (f"   error {100 * error:6.1f} cm" if math.isfinite(error) else "")

    def _on_diagnostics(self, message: Any) -> None:
        self.diagnostics = {pair.key: pair.value for pair in message.status[0].values}
        if self.diagnostics["status"] not in self._statuses[-1:]:
            self._statuses.append(self.diagnostics["status"])

    def _on_true_pose(self, message: Any) -> None:
        self._true_poses.append((get_stamp(message), pose_from_message(message.pose, "the true pose")))

    def _on_odometry(self, message: Any) -> None:
        self.odometry.append(pose_from_message(message.pose.pose, "the odometry"))

    def _on_pose(self, message: Any) -> None:
        if "fit" in self.diagnostics:
            gaussian = initial_pose_from_message(message, message.header.frame_id).start
            fit = float(self.diagnostics["fit"])
            self._estimates.append((get_stamp(message), gaussian, self.diagnostics["status"], fit))
