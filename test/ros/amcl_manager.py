"""One `amcl` process that serves many tests, reconfigured for each."""

from nav2_clients import LifecycleManager
from nav_msgs.msg import OccupancyGrid
from scripted_robot import START_POSE, ScriptedRobot
from topic_recorder import STARTUP_TIMEOUT_S, TopicRecorder

from mcl_py.maps.builtin import create_building
from mcl_py.params import Params
from mcl_py.ros.topics.endpoints import LATCHED_QOS, message_factory

BUILDING = create_building()
DEFAULT_PARAMS = Params(always_reset_initial_pose=True, random_seed=7).get_values() | {"use_sim_time": False}
PARKED_PARAMS = {"route": "none", "true_start": str(tuple(START_POSE))}


class AmclManager(LifecycleManager):
    """A lifecycle manager that also records what the node publishes and logs during one test."""

    def __init__(self, client, process):
        super().__init__(client)
        self.recorder = TopicRecorder(client, subscribe_to_displays=False)
        self._process = process
        self._log_offset = len(process.read_log())
        self.map_publisher = client.node.create_publisher(OccupancyGrid, "map", LATCHED_QOS)

    def read_log(self):
        return self._process.read_log()[self._log_offset :]

    def start(self, grid=BUILDING, **params):
        self.reset()
        assert self.set_parameters(
            {name: value for name, value in (DEFAULT_PARAMS | params).items() if name != "preset"}
        ).successful
        self.start_up()
        if grid:
            self.send_map(grid)
        return self.recorder

    def send_map(self, grid):
        self.run_until_logged(
            "the map has", lambda: self.map_publisher.publish(message_factory.create_grid(grid, 0, "map"))
        )

    def run_until_logged(self, text, action):
        count = self.read_log().count(text)
        action()
        self.recorder.wait_until(lambda: self.read_log().count(text) > count, text, STARTUP_TIMEOUT_S)

    def start_tracking(self, **params):
        robot = ScriptedRobot(self.start(**params), BUILDING)
        robot.drive_until_tracking()
        return robot


def get_max_distance(errors):
    return max(error.length for error in errors)
