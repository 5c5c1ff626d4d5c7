"""From a lidar's messages to preprocessed scans and motion steps."""

from mcl_py.events import Scan
from mcl_py.filters.gaussian_state import GaussianState
from mcl_py.matching.kidnap_detector import BREAK_PROBABILITY
from mcl_py.matching.lidar_odometry import LidarOdometry, MotionStep
from mcl_py.matching.preprocessing import PreprocessedScan, compute_surfel_spacing, preprocess_scan
from mcl_py.models.motion import create_floored_motion_model
from mcl_py.params import Params


class LidarFrontEnd:
    """Preprocesses each scan, and runs the lidar odometry on it."""

    def __init__(self, params: Params, scale: float, calibrated_state: GaussianState) -> None:
        self._params = params
        self._spacing = compute_surfel_spacing(scale)
        self.odometry = LidarOdometry(create_floored_motion_model(params, scale), self._spacing, calibrated_state)
        self.is_blind = False  # whether the last scan had too few returns
        self.overlap = 1.0  # of the last scan with the local map, or 1 if there was none to compare it with

    def configure(self, params: Params, scale: float) -> None:
        self._params = params
        self.odometry.motion_model = create_floored_motion_model(params, scale)

    def process_scan(self, reading: Scan) -> tuple[PreprocessedScan | None, MotionStep]:
        """Return the preprocessed scan if it has enough returns, and the motion up to it."""
        scan = preprocess_scan(reading, self._params, self._spacing)
        self.is_blind = scan is None
        motion = self.odometry.correct(scan)
        is_continuous = motion.overlap > 0 and motion.kidnap_probability < BREAK_PROBABILITY
        self.overlap = motion.overlap if is_continuous else 1.0
        return scan, motion
