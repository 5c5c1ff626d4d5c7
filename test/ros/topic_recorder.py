"""Records what the simulator and an estimator publish."""

import math

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseArray, PoseStamped, PoseWithCovarianceStamped
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import MarkerArray

from mcl_py.evaluation.run import Trajectory
from mcl_py.geometry import Pose
from mcl_py.ros.topics.endpoints import STATIC_TF_QOS, create_sensor_qos
from mcl_py.sources.messages.parsing import get_stamp

STARTUP_TIMEOUT_S = 120  # a first start compiles the kernels
DEFAULT_TIMEOUT_S = 30  # allows for a busy machine; no test measures speed


def to_planar_pose(position, rotation):
    return Pose(position.x, position.y, 2 * math.atan2(rotation.z, rotation.w))


def get_pose(message):
    pose = getattr(message.pose, "pose", message.pose)
    return to_planar_pose(pose.position, pose.orientation)


class TopicRecorder:
    """Has a list of the received messages for each topic."""

    def __init__(self, client, namespace="", subscribe_to_displays=True):
        self.client = client
        self.namespace = namespace
        self.poses = client.collect_messages(PoseWithCovarianceStamped, f"{namespace}amcl_pose")
        self.true_poses = client.collect_messages(PoseStamped, f"{namespace}true_pose")
        # This profile is latched, and has a deep queue.
        self.statuses = client.collect_messages(String, f"{namespace}localization_status", STATIC_TF_QOS)
        self.diagnostics = client.collect_messages(DiagnosticArray, "/diagnostics")
        if subscribe_to_displays:  # these cost the client more than all other topics together
            self.clouds = client.collect_messages(PoseArray, f"{namespace}particlecloud", create_sensor_qos(1))
            self.hypotheses = client.collect_messages(MarkerArray, f"{namespace}hypotheses", 1)
        self.tf = client.collect_messages(TFMessage, f"/{namespace}tf")

    def wait_until(self, condition, description, timeout_s=DEFAULT_TIMEOUT_S):
        assert self.client.wait_until(timeout_s, condition), (
            f"timed out waiting for {description}; the last diagnostic is {self.get_message()!r}"
        )

    def get_status(self):
        return self.statuses[-1].data if self.statuses else None

    def get_message(self):
        """Return the message of the last diagnostic."""
        return self.diagnostics[-1].status[0].message if self.diagnostics else ""

    def get_transforms(self, parent_frame):
        return [
            stamped for message in self.tf for stamped in message.transforms if stamped.header.frame_id == parent_frame
        ]

    def wait_for_true_pose(self, stamp):
        self.wait_until(lambda: self.true_poses and get_stamp(self.true_poses[-1]) >= stamp, "true_pose")
        trajectory = Trajectory.from_samples((get_stamp(message), get_pose(message)) for message in self.true_poses)
        return Pose(*trajectory.interpolate_poses(np.array([stamp]))[0])

    def wait_for_poses(self, count):
        """Return the next `count` pose messages."""
        first_index = len(self.poses)
        self.wait_until(lambda: len(self.poses) >= first_index + count, "amcl_pose")
        return self.poses[first_index : first_index + count]
