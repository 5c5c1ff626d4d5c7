"""The library's public names; docs/library.md describes them. Importing this loads the localiser's kernels."""

from mcl_py.errors import MclError
from mcl_py.evaluation.calibration.vex_calibration import calibrate_log
from mcl_py.evaluation.playback import ReplayObserver
from mcl_py.evaluation.replay import ReplayResult, replay_recording
from mcl_py.events import (
    NO_ID,
    SECOND,
    Estimate,
    Heading,
    InitialPose,
    Landmarks,
    Odometry,
    PoseFix,
    Range,
    Scan,
)
from mcl_py.geometry import Gaussian, Pose
from mcl_py.localization.factory import localizer
from mcl_py.localization.mcl import Mcl
from mcl_py.maps.grid import Grid
from mcl_py.maps.load import load_map
from mcl_py.maps.map_file import save_map
from mcl_py.models.base import SensorModel
from mcl_py.models.motion import MotionModel, MotionStd
from mcl_py.params import Params
from mcl_py.params.files import load_params
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.sim.scenario import load_scenario
from mcl_py.sim.simulator import Simulator
from mcl_py.slam.factory import slam_estimator
from mcl_py.slam.map_update import MapUpdater
from mcl_py.sources.load import open_recording

__all__ = [
    "NO_ID",
    "SECOND",
    "Estimate",
    "Gaussian",
    "Grid",
    "Heading",
    "InitialPose",
    "Landmarks",
    "MapUpdater",
    "Mcl",
    "MclError",
    "MotionModel",
    "MotionStd",
    "Odometry",
    "Params",
    "Pipeline",
    "Pose",
    "PoseFix",
    "Range",
    "ReplayObserver",
    "ReplayResult",
    "Scan",
    "SensorModel",
    "Simulator",
    "calibrate_log",
    "load_map",
    "load_params",
    "load_scenario",
    "localizer",
    "open_recording",
    "replay_recording",
    "save_map",
    "slam_estimator",
]
