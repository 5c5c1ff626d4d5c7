"""A simulated robot whose messages a test can intercept, and which can wait for the localiser's estimates."""

from dataclasses import replace

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from sensor_msgs.msg import LaserScan
from tf2_msgs.msg import TFMessage
from topic_recorder import DEFAULT_TIMEOUT_S, get_pose

from mcl_py.events import SECOND, Odometry, Scan
from mcl_py.geometry import Gaussian, Pose
from mcl_py.maps.grid import FREE, OCCUPIED, Grid
from mcl_py.params.simulator import SimParams
from mcl_py.ros.topics.endpoints import LATCHED_QOS, TF_QOS, message_factory
from mcl_py.sim.sensors import Lidar
from mcl_py.sim.simulator import Simulator
from mcl_py.sources.messages.parsing import get_stamp

START_POSE = Pose(1.5, 1.2, 0.3)


def create_symmetric_room(width=120):
    """Return a room with 180° symmetry, in which only an initial or a saved pose resolves the ambiguity."""
    cells = np.full((80, width), OCCUPIED)
    cells[2:-2, 2:-2] = FREE
    return Grid(cells, 0.05)


class NamedLidar:
    def __init__(self, name, start, **params):
        self._name = name
        self._lidar = Lidar(SimParams(**params), start)

    def read(self, *arguments):
        return [replace(scan, sensor=self._name) for scan in self._lidar.read(*arguments)]


class ScriptedRobot:
    """`topics` maps lidar frames to topics. `intercept_event` maps each event to the list of events to publish."""

    def __init__(self, recorder, grid, topics=None, sensors=None, start=100 * SECOND, **params):
        self.recorder = recorder
        self.simulator = Simulator(grid, SimParams(**params), start, sensors)
        self.intercept_event = lambda event: [event]
        self.true_poses = {}
        self.scan_stamps = []
        self.mounts = {}
        node = recorder.client.node
        namespace = recorder.namespace
        self.tf_publisher = node.create_publisher(TFMessage, f"/{namespace}tf", TF_QOS)
        self.static_tf_publisher = node.create_publisher(TFMessage, f"/{namespace}tf_static", LATCHED_QOS)
        self.initial_pose_publisher = node.create_publisher(PoseWithCovarianceStamped, f"{namespace}initialpose", 10)
        topics = topics or {"laser": "scan"}
        publishers = {topic: node.create_publisher(LaserScan, namespace + topic, 10) for topic in topics.values()}
        self.scan_publishers = {sensor: publishers[topic] for sensor, topic in topics.items()}

    def publish_event(self, event):
        if isinstance(event, Odometry):
            self.tf_publisher.publish(message_factory.create_tf(event.stamp, [("odom", "base_link", event.pose)]))
            return
        if event.sensor not in self.mounts:
            self.mounts[event.sensor] = message_factory.create_transform(0, "base_link", event.sensor, event.mount)
            self.static_tf_publisher.publish(TFMessage(transforms=list(filter(None, self.mounts.values()))))
        self.scan_publishers[event.sensor].publish(message_factory.create_scan(event))
        self.scan_stamps.append(event.stamp)

    def run_until_scan(self):
        """Simulate and publish events until the next scan."""
        events = []
        while not any(isinstance(event, Scan) for event in events):
            events = self.simulator.step()
            for event in events:
                self.true_poses[event.stamp] = self.simulator.get_true_pose(event.stamp)
                for outgoing_event in self.intercept_event(event):
                    self.publish_event(outgoing_event)

    def drive_scans(self, scan_count, delay_s=0.02):
        for _ in range(scan_count):
            self.run_until_scan()
            self.recorder.client.spin_for(delay_s)

    def drive_until(self, condition, description):
        for _ in range(DEFAULT_TIMEOUT_S * 20):
            self.run_until_scan()
            if self.recorder.client.wait_until(0.05, condition):
                return
        self.recorder.wait_until(condition, description, timeout_s=0)

    def follow_scans(self, scan_count, lag=0):
        """Drive for `scan_count` scans and return the pose errors. Each scan's pose must arrive within `lag` scans."""
        poses = self.recorder.poses
        first_index = len(self.recorder.poses)
        for _ in range(scan_count):
            self.run_until_scan()
            self._wait_for_pose(self.scan_stamps[-1 - lag])
        return [self.compute_error(message) for message in poses[first_index:]]

    def _wait_for_pose(self, stamp):
        poses = self.recorder.poses
        self.recorder.wait_until(lambda: stamp in map(get_stamp, poses[-20:]), "the pose of a scan")

    def compute_error(self, message):
        return self.true_poses[get_stamp(message)].to(get_pose(message))

    def drive_until_tracking(self, lag=0):
        """Drive until the status is tracking, and assert that the pose is correct."""
        recorder = self.recorder
        previous_count = len(self.recorder.poses)
        self.drive_until(
            lambda: recorder.get_status() == "tracking" and len(recorder.poses) > previous_count + 2, "tracking"
        )
        assert self.follow_scans(3, lag)[-1].length < 0.05

    def publish_initial_pose(self, pose=None, stamp=0):
        self.recorder.wait_until(self.initial_pose_publisher.get_subscription_count, "a subscriber to initialpose")
        self.initial_pose_publisher.publish(
            message_factory.create_pose_with_covariance(
                Gaussian.from_std(pose or self.simulator.truth, 0.0, 0.0), stamp, "map"
            )
        )
