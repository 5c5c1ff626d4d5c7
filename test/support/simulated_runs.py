"""Runs of the simulator's small robots through the pipeline, with their errors."""

import numpy as np

from mcl_py.events import SECOND, Odometry
from mcl_py.geometry import wrap_angle
from mcl_py.localization.factory import localizer
from mcl_py.maps.load import load_map
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.sim.scenario import load_scenario
from mcl_py.sim.simulator import Simulator

EMPTY_FIELD = {"start": "0.3, -0.2, 0.2", "route": "none", "pieces": 0, "shove_times": ""}


def collect_events(sim, seconds, event_type=Odometry):
    return [event for _ in range(round(seconds / sim.dt)) for event in sim.step() if isinstance(event, event_type)]


class SimulatedRun:
    def __init__(self, name, seed, overrides, grid=None, transform_event=lambda event: event, push=None):
        """`push` is the time of a push, and its direction on the map."""
        scenario = load_scenario(name).updated({"seed": seed, "random_seed": seed, "tick_rate": 50, **overrides})
        grid = grid or load_map(scenario.world)
        sim = Simulator(grid, scenario)
        estimator = localizer(grid, scenario.create_filter_params(sim.truth))
        pipeline = Pipeline(estimator, estimator.params)
        self.estimates = []
        true_poses = []
        for tick in range(round(scenario.duration / sim.dt)):
            if push and tick == round(push[0] / sim.dt):
                sim.shove(push[1])
            for event in filter(None, map(transform_event, sim.step())):
                for estimate in pipeline.push(event):
                    self.estimates.append(estimate)
                    true_poses.append(sim.get_true_pose(estimate.stamp))
        self.last = self.estimates[-1]
        self.truth = true_poses[-1]
        self.seconds = np.array([item.stamp for item in self.estimates]) / SECOND
        self.poses = np.array([item.pose for item in self.estimates])
        offsets = (self.poses - true_poses)[:, :2]
        self.errors = np.hypot(*offsets.T)
        information_matrices = np.linalg.inv([item.covariance[:2, :2] for item in self.estimates])
        self.is_inside_ellipse = (
            np.einsum("ni,nij,nj->n", offsets, information_matrices, offsets) < 6
        )  # the 95 % ellipse
        self.tracking = np.array([item.status == "tracking" for item in self.estimates])

    def assert_tracking_at_end(self, distance_m):
        assert self.last.status == "tracking"
        assert self.errors[-1] < distance_m
        assert abs(wrap_angle(self.last.pose.yaw - self.truth.yaw)) < 0.06

    def compute_longest_false_tracking(self):
        """Return the longest time in seconds for which the status is `tracking` with an error over 15 cm."""
        edges = np.flatnonzero(np.diff(self.tracking & (self.errors > 0.15), prepend=False, append=False))
        seconds = self.seconds[edges.clip(max=len(self.seconds) - 1)]
        return (seconds[1::2] - seconds[::2]).max(initial=0)
