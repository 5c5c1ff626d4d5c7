"""The record of which files in an output directory were written by a run, and with what content."""

import hashlib
import json
import os
import re
from collections.abc import Collection
from pathlib import Path

from mcl_py.files import list_files

MANIFEST = ".mcl_py_manifest.json"
FORMAT_VERSION = 1
MAX_JSON_BYTES = 1_000_000

# A directory without a manifest is migrated: a result is recognised by its name, its first bytes and its age.
SIGNATURE_BYTES = 65_536
MAX_WRITE_DELAY_S = 60  # after the run's index file; a file that was modified later was edited by the user
_MATPLOTLIB_PNG = rb".{,60}Software\0Matplotlib"
_MAP_SIGNATURES = {
    "map.yaml": rb"image: map\.pgm\nmode: trinary\n",
    "map.pgm": rb"P5\n\d+ \d+\n255\n",
    "landmarks.csv": rb"id,x,y(,cov_xx,cov_xy,cov_yy)?\n\d+,-?\d+\.\d{6},",
}
_RUN_SIGNATURES = {
    "summary.json": rb'\{\n  "format_version": 1,\n  "mcl_py_version"',
    "estimates.csv": rb"stamp,x,y,yaw,cov_xx,",
    "hypotheses.csv": rb"stamp,x,y,yaw,cov_xx,",
    "trajectory.tum": rb"-?\d+\.\d{9} \S+ \S+ 0 0 0 ",
    "estimates_vex.csv": rb"time_ms,x_in,y_in,heading_deg,spread_in,",
    "params.yaml": rb"/\*\*:\n  ros__parameters:\n.*    random_seed: ",
    "picture.png": rb"\x89PNG.{12}(\0\0\x06\x04\0\0\x03\x2e|\0\0\x03\x84\0\0\x03\x20)" + _MATPLOTLIB_PNG,
}
_SIMULATION_SIGNATURES = {
    "scenario.yaml": rb"version: 1\n.*random_seed: ",
    "animation.gif": rb"GIF89a.*NETSCAPE2\.0",
    "snapshots.png": rb"\x89PNG.{12}\0\0\x03\x84.{5}\x03",
    "sd_card/log.csv": rb"time_ms,x,y,theta,",
    "sd_card/robot.yaml": rb".*sensors:",
    "sd_card/reference.csv": rb"stamp,x,y,yaw\n",
    "simulated_bag/reference.csv": rb"stamp,x,y,yaw\n",
    "simulated_bag/metadata.yaml": rb"rosbag2_bagfile_information:",
    "simulated_bag/simulated_bag.mcap": rb"\x89MCAP",
    **{f"simulated_bag/{name}": signature for name, signature in _MAP_SIGNATURES.items()},
}
_EXPERIMENT_SIGNATURES = {
    "table.csv": rb"[^\n]*runs,within,honest,tracking,",
    "runs.csv": rb"[^\n]*seed,final_error,final_spread,",
    "experiment.png": rb"\x89PNG" + _MATPLOTLIB_PNG,
}


class Manifest:
    """The SHA-256 digest of each result in `directory`, by relative path."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        if os.path.lexists(directory / MANIFEST):
            digests = _read_json_field(directory / MANIFEST, "sha256")
            self._digests = digests if isinstance(digests, dict) else {}
        else:
            self._digests = {name: _compute_digest(directory / name) for name in _recognize_results(directory)}

    def is_result(self, name: str) -> bool:
        """Return whether a run wrote the file `name`, and it has not been modified since."""
        path = self.directory / name
        return name in self._digests and _is_regular_file(path) and _compute_digest(path) == self._digests[name]

    def write_updated(self, staging_directory: Path, deleted_names: Collection[str]) -> None:
        """Write into `staging_directory` the manifest that is valid once its files have been moved."""
        digests = {name: digest for name, digest in self._digests.items() if name not in deleted_names}
        digests |= {name: _compute_digest(staging_directory / name) for name in list_files(staging_directory)}
        text = json.dumps({"format_version": FORMAT_VERSION, "sha256": digests}, indent=2)
        (staging_directory / MANIFEST).write_text(text + "\n", encoding="utf-8")


def _recognize_results(directory: Path) -> list[str]:
    map_name = _read_json_field(directory / "summary.json", "map")
    signatures = _RUN_SIGNATURES | {
        name: signature for name, signature in _MAP_SIGNATURES.items() if name.replace(".pgm", ".yaml") == map_name
    }
    names = _match_signatures(directory, "summary.json", signatures)
    if names:
        names += _match_signatures(directory, "scenario.yaml", _SIMULATION_SIGNATURES)
    return names + _match_signatures(directory, "table.csv", _EXPERIMENT_SIGNATURES)


def _match_signatures(directory: Path, index_name: str, signatures: dict[str, bytes]) -> list[str]:
    """Return the names whose files match their signatures, or none unless the file `index_name` does."""
    modification_times = {}
    for name, signature in signatures.items():
        if _is_regular_file(path := directory / name) and os.access(path, os.R_OK):
            with path.open("rb") as file:
                if re.match(signature, file.read(SIGNATURE_BYTES), re.DOTALL):
                    modification_times[name] = path.stat().st_mtime
    if index_name not in modification_times:
        return []
    latest_time = modification_times[index_name] + MAX_WRITE_DELAY_S
    return [name for name, time in modification_times.items() if time <= latest_time]


def _read_json_field(path: Path, key: str) -> object:
    """Return the value of `key`, or None if the file is missing or malformed."""
    try:
        with path.open("rb") as file:
            return json.loads(file.read(MAX_JSON_BYTES))[key]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None


def _is_regular_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
