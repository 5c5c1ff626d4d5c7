"""Publishes the outputs that a robot acts on: the pose and map→odom. Both are withheld until a pose is confirmed."""

from geometry_msgs.msg import PoseWithCovarianceStamped

from mcl_py.events import SECOND, Estimate, Landmarks
from mcl_py.geometry import Gaussian
from mcl_py.ros.topics.endpoints import LATCHED_QOS, Endpoints, create_reusing_factory
from mcl_py.ros.topics.transform_broadcaster import TransformBroadcaster
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.sources.messages.frame_tree import normalize_frame_name

MAX_DEAD_RECKONING_PERIOD_S = 0.5


class PoseOutputs:
    def __init__(self, endpoints: Endpoints, pose_topic: str, broadcaster: TransformBroadcaster) -> None:
        self._pose_publisher = endpoints.create_publisher(PoseWithCovarianceStamped, pose_topic, LATCHED_QOS)
        self._factory = create_reusing_factory("geometry_msgs/msg/PoseWithCovarianceStamped")
        self._broadcaster = broadcaster
        self._map_frame = normalize_frame_name(broadcaster.params.global_frame_id)
        self._landmark_estimate: Gaussian | None = None  # the last estimate, if it came from landmarks

    def publish_estimate(self, estimate: Estimate) -> None:
        confirmed = estimate.confirmed
        self._landmark_estimate = confirmed if isinstance(estimate.reading, Landmarks) else None
        self._broadcaster.broadcast_estimate(estimate)
        if confirmed:
            message = self._factory.create_pose_with_covariance(confirmed, estimate.stamp, self._map_frame)
            self._pose_publisher.publish(message)

    def publish_dead_reckoning(self, pipeline: Pipeline) -> None:
        """Republish map→odom before it expires: unlike a lidar, a detector with no landmark in view sends nothing."""
        if not self._landmark_estimate or pipeline.lidar_odometry:
            return
        stamp, step, odom_from_base = pipeline.get_motion_since_estimate()
        period_s = min(MAX_DEAD_RECKONING_PERIOD_S, self._broadcaster.params.transform_tolerance / 2)
        if abs(stamp - self._broadcaster.get_last_stamp()) >= period_s * SECOND:
            self._broadcaster.broadcast_correction(
                stamp, self._landmark_estimate.pose @ step @ odom_from_base.inverse()
            )

    def stop_dead_reckoning(self) -> None:
        self._landmark_estimate = None
