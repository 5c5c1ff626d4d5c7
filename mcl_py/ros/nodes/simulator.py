"""The simulator as a node. It publishes what a robot's drivers and a map server would, and the ground truth."""

import logging
import math
import time
from dataclasses import dataclass
from typing import Any

from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import OccupancyGrid
from rclpy.node import Node
from rosgraph_msgs.msg import Clock
from std_msgs.msg import String

from mcl_py.errors import MessageError, ParameterError
from mcl_py.events import SECOND, Event
from mcl_py.geometry import Pose
from mcl_py.kernels.memory import release_compiler_memory
from mcl_py.maps.load import load_map
from mcl_py.params import declare_param
from mcl_py.params.simulator import SimParams
from mcl_py.ros.nodes.parameters import declare_parameters
from mcl_py.ros.topics.endpoint_compatibility import CompatibilityMonitor
from mcl_py.ros.topics.endpoints import LATCHED_QOS, TF_QOS, Endpoints, create_reusing_factory, message_factory
from mcl_py.ros.topics.ground_truth import GroundTruthPublishers
from mcl_py.ros.topics.log_forwarding import forward_logs
from mcl_py.ros.topics.status import STATUS_TOPIC
from mcl_py.ros.topics.velocity_subscription import VelocitySubscription
from mcl_py.sim.scenario import load_scenario
from mcl_py.sim.simulator import Simulator
from mcl_py.sources.messages.frame_tree import normalize_frame_name
from mcl_py.sources.messages.message_factory import MAP_FRAME, RobotTopics, set_time
from mcl_py.sources.messages.parsing import pose_from_message

log = logging.getLogger(__name__)

MAX_STEPS_PER_CALLBACK = 10  # so that a node that has fallen behind still answers its services
DRY_RUN_DURATION_S = 0.5  # simulated time in which every sensor produces a message
DISCOVERY_DELAY_S = 1.5  # for an estimator that has just started to discover every topic
QOS_BY_TOPIC = {"/tf": TF_QOS, "/tf_static": LATCHED_QOS, "odom": 100, "imu": 100}
DEFAULT_QUEUE_DEPTH = 10
REUSED_MESSAGE_TYPES = ("nav_msgs/msg/Odometry", "sensor_msgs/msg/Imu", "sensor_msgs/msg/Range")


@dataclass(frozen=True)
class SimNodeParams(SimParams):
    """The simulator's node"""

    scenario: str = declare_param("", "A built-in scenario or a file, which gives the defaults of the other parameters")
    landmarks: str = declare_param("", "A file of landmarks (`id,x,y`) that replace the world's tags")
    wait_for_estimator: bool = declare_param(False, "Start only when the localiser or the SLAM node is running")
    publish_clock: bool = declare_param(
        False, "Publish /clock, for nodes with `use_sim_time`. Otherwise stamps are system time"
    )
    real_time_factor: float = declare_param(
        1.0, "Simulated seconds per second; needs `publish_clock`", low=0.01, high=100
    )
    publish_odom_tf: bool = declare_param(True, "Publish odometry in TF as well as on its topic")
    enable_stamped_cmd_vel: bool = declare_param(
        False, "Subscribe to `cmd_vel` as `TwistStamped` until it has a publisher"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.real_time_factor != 1 and not self.publish_clock:
            raise ParameterError("real_time_factor needs a simulated clock; set publish_clock to true")


class DriverPublishers:
    """Publishes events as a robot's drivers would.

    A dry run of `dry_run_simulator` finds the topics, so that each can be discovered before its first message.
    """

    def __init__(self, endpoints: Endpoints, dry_run_simulator: Simulator, publish_odom_tf: bool) -> None:
        self._endpoints = endpoints
        self._publish_odom_tf = publish_odom_tf
        self._publishers: dict[str, Any] = {}
        self._robot_topics = RobotTopics(create_reusing_factory(*REUSED_MESSAGE_TYPES))
        dry_run_topics = RobotTopics(message_factory)
        for _ in range(math.ceil(DRY_RUN_DURATION_S / dry_run_simulator.dt)):
            for event in dry_run_simulator.step():
                for topic, message in dry_run_topics.create_messages(event):
                    self._ensure_publisher(topic, type(message))

    def publish_event(self, event: Event) -> None:
        for topic, message in self._robot_topics.create_messages(event):
            if self._publish_odom_tf or topic != "/tf":
                publisher = self._ensure_publisher(topic, type(message))
                if topic == "/tf_static" or publisher.get_subscription_count():  # only /tf_static is latched
                    publisher.publish(message)

    def _ensure_publisher(self, topic: str, message_type: type) -> Any:
        if topic not in self._publishers:
            qos = QOS_BY_TOPIC.get(topic, DEFAULT_QUEUE_DEPTH)
            self._publishers[topic] = self._endpoints.create_publisher(message_type, topic, qos)
        return self._publishers[topic]


class SimulatorNode(Node):
    def __init__(self) -> None:
        super().__init__("simulator")
        forward_logs(self)
        params = declare_parameters(self, SimNodeParams, read_only=True, defaults=self._load_scenario_defaults())
        self._params = params
        self._grid = load_map(params.world, params.landmarks)
        endpoints = Endpoints(self)
        self._drivers = DriverPublishers(endpoints, Simulator(self._grid, params), params.publish_odom_tf)
        self._schedule_start(delay_s=math.inf if params.wait_for_estimator else 0.0)

        grid_message = message_factory.create_grid(self._simulator.map, self._simulator.stamp, MAP_FRAME)
        endpoints.create_publisher(OccupancyGrid, "map", LATCHED_QOS).publish(grid_message)
        self._clock_publisher = endpoints.create_publisher(Clock, "/clock") if params.publish_clock else None
        self._ground_truth = GroundTruthPublishers(endpoints, self._grid, lambda: self._simulator)

        CompatibilityMonitor(endpoints)
        VelocitySubscription(endpoints, self._on_velocity, stamped=params.enable_stamped_cmd_vel)
        endpoints.create_subscription(PoseStamped, "kidnap_pose", self._on_kidnap_pose, 1)
        if params.wait_for_estimator:
            endpoints.create_subscription(String, STATUS_TOPIC, self._on_status, LATCHED_QOS)
        endpoints.create_empty_service("kidnap", self._kidnap_robot)
        endpoints.create_empty_service("slip", lambda: self._simulator.slip())
        endpoints.create_empty_service("shove", lambda: self._simulator.shove())
        endpoints.create_empty_service("reset_odometry", lambda: self._simulator.reset_odometry())
        endpoints.create_empty_service("resume_route", lambda: self._simulator.resume())
        endpoints.create_timer(self._simulator.dt / params.real_time_factor, self._run_due_steps)
        release_compiler_memory()

    def _load_scenario_defaults(self) -> SimNodeParams:
        """Return the defaults that the `scenario` parameter gives to the other parameters."""
        override = self._parameter_overrides.get("scenario")
        if not (override and override.value):
            return SimNodeParams()
        scenario = load_scenario(str(override.value))
        values = {name: value for name, value in scenario.get_values().items() if name in SimNodeParams.get_specs()}
        return SimNodeParams().updated(values | {"world": scenario.map or scenario.world})

    def _schedule_start(self, delay_s: float) -> None:
        """Create a simulator whose first step is due in `delay_s`, which may be infinite."""
        self._start_time = time.monotonic() + delay_s
        system_stamp = time.time_ns() + (round(delay_s * SECOND) if math.isfinite(delay_s) else 0)
        self._first_stamp = SECOND if self._params.publish_clock else system_stamp
        self._simulator = Simulator(self._grid, self._params, self._first_stamp)

    def _run_due_steps(self) -> None:
        simulator = self._simulator
        target_time_s = max(time.monotonic() - self._start_time, 0.0) * self._params.real_time_factor
        lag_s = target_time_s - (simulator.stamp - self._first_stamp) / SECOND
        for _ in range(min(int(lag_s / simulator.dt), MAX_STEPS_PER_CALLBACK)):
            events = simulator.step()
            if self._clock_publisher:
                clock = Clock()
                set_time(clock.clock, simulator.stamp)
                self._clock_publisher.publish(clock)
            for event in events:
                self._drivers.publish_event(event)
            self._ground_truth.publish_step(events)

    def _on_status(self, _message: Any) -> None:
        if math.isinf(self._start_time):
            self._schedule_start(delay_s=DISCOVERY_DELAY_S)

    def _on_velocity(self, twist: Any) -> None:
        self._simulator.command(twist.linear.x, twist.linear.y, twist.angular.z)

    def _on_kidnap_pose(self, message: Any) -> None:
        if normalize_frame_name(message.header.frame_id) not in ("", MAP_FRAME):
            raise MessageError(f"kidnap_pose is in frame '{message.header.frame_id}'; send it in '{MAP_FRAME}'")
        self._kidnap_robot(pose_from_message(message.pose, "kidnap_pose"))

    def _kidnap_robot(self, pose: Pose | None = None) -> None:
        self._simulator.kidnap(pose)
        log.info("the robot was moved to x %.2f, y %.2f, yaw %.2f", *self._simulator.truth)
