"""The pose that a localizer saves for its next start, and its file format."""

import hashlib
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mcl_py.errors import MclError, OutputError
from mcl_py.events import MAX_COORDINATE_M, ORIGIN
from mcl_py.files import format_error, write_atomically
from mcl_py.geometry import Gaussian, Pose

if TYPE_CHECKING:
    from mcl_py.maps.grid import Grid

FORMAT = "mcl_py saved pose"
VERSION = 1
MAX_BYTES = 100_000
ODOMETRY_RESTART_TOLERANCE_M = 0.05  # odometry this close to its origin has just restarted
DIGEST_STEPS_PER_UNIT = 1e5  # values are rounded, because a map message stores its resolution as float32


class SavedPose(NamedTuple):
    tracked: Gaussian
    odometry: Pose  # at the time of `tracked`
    fit: float  # of the last reading
    map_digest: str  # see `compute_map_digest`

    def predict_pose(self, odometry: Pose) -> Gaussian:
        """Return the current pose. Odometry has either continued or restarted; the case with less motion is assumed."""
        since_restart = ORIGIN if odometry.length < ODOMETRY_RESTART_TOLERANCE_M else odometry
        candidates = self.odometry.to(odometry), since_restart
        step = min(candidates, key=lambda candidate: round(candidate.length / ODOMETRY_RESTART_TOLERANCE_M))
        return self.tracked._replace(pose=self.tracked.pose @ step)


def compute_map_digest(grid: "Grid") -> str:
    """Return a digest that is equal for a map file and its map server's message. Stored files depend on its value."""
    digest = hashlib.sha256(grid.cells.data)
    for numbers in ((*grid.cells.shape, grid.resolution, *grid.origin), grid.landmarks.ids, grid.landmarks.positions):
        digest.update(np.rint(np.asarray(numbers, float) * DIGEST_STEPS_PER_UNIT).astype("<i8").tobytes())
    return digest.hexdigest()


def write_saved_pose(path: Path, saved: SavedPose, node: str) -> None:
    """Write `saved` atomically: a reader sees the old file or the new one, even after a power failure."""
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113 - Path's raise on forbidden names
        raise OutputError(f"{path} is not a plain file; change saved_pose_filepath, or set save_pose_rate to 0")
    content = {
        "format": FORMAT,
        "version": VERSION,
        "node": node,
        "map": saved.map_digest,
        "pose": saved.tracked.pose,
        "covariance": saved.tracked.covariance.tolist(),
        "odometry": saved.odometry,
        "fit": saved.fit,
    }
    with write_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_text(json.dumps(content, default=float) + "\n", encoding="utf-8")


def read_saved_pose(path: Path, node: str) -> SavedPose:
    """Return the pose saved by the node with the fully qualified name `node`, or raise MclError with the reason."""
    try:
        with path.open("rb") as file:
            content = json.loads(file.read(MAX_BYTES))
        if (content["format"], content["version"]) != (FORMAT, VERSION):
            raise MclError(f"{path} is not a saved pose of version {VERSION}")
        if content["node"] != node:
            raise MclError(f"{path} was saved by {content['node']}; give each robot its own saved_pose_filepath")
        numbers = np.array([content["pose"], content["odometry"], *content["covariance"], [content["fit"]] * 3], float)
        if numbers.shape != (6, 3) or not (abs(numbers) < MAX_COORDINATE_M / 10).all():
            raise ValueError
        pose, odometry = (Pose(*row) for row in numbers[:2].tolist())
        return SavedPose(Gaussian(pose, numbers[2:5]), odometry, float(numbers[5, 0]), str(content["map"]))
    except OSError as error:
        raise MclError(f"cannot read {path} ({format_error(error)})") from None
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise MclError(f"{path} is cut off, or was not written by mcl_py") from None
