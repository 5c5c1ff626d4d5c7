"""RViz markers for a landmark map."""

import math
from typing import Any

import numpy as np
from visualization_msgs.msg import Marker

from mcl_py.evaluation.metrics import CHI2_95
from mcl_py.geometry import Pose
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.ros.topics.displays import create_marker, create_marker_array

MAX_DISPLAYED_LANDMARKS = 500  # each needs three markers, which are slow to build
LANDMARK_RGB = (0.1, 0.35, 0.8)
ELLIPSE_ALPHA = 0.3
MIN_DIAMETER_M = 0.05
DIAMETER_FRACTION = 0.018  # of the map's extent
MIN_VARIANCE_M2 = 1e-8  # RViz warns of a marker with a scale of zero


def create_landmark_markers(
    header: Any, landmarks: LandmarkMap, rgb: tuple[float, ...] = LANDMARK_RGB, show_labels: bool = True
) -> Any:
    """Return a `MarkerArray` with a sphere, an id label and, if it has a covariance, a 95 % ellipse per landmark."""
    extent = float(np.ptp(landmarks.positions, axis=0).max()) if len(landmarks) else 0.0
    diameter = max(MIN_DIAMETER_M, DIAMETER_FRACTION * extent)
    label_height = 1.5 * diameter
    markers: list[Any] = []
    for row in range(len(landmarks))[-MAX_DISPLAYED_LANDMARKS:]:
        pose = Pose(*landmarks.positions[row])
        sphere = create_marker(header, Marker.SPHERE, pose, (diameter,) * 3, (*rgb, 1.0))
        sphere.ns = "landmarks"
        markers.append(sphere)
        if show_labels:
            label_pose = pose @ Pose(0, label_height)
            label = create_marker(header, Marker.TEXT_VIEW_FACING, label_pose, (0, 0, label_height), (*rgb, 1.0))
            label.ns = "ids"
            label.text = str(landmarks.ids[row])
            markers.append(label)
        if landmarks.covariances is not None:
            variances, axes = np.linalg.eigh(landmarks.covariances[row])
            size = (*2 * np.sqrt(CHI2_95 * np.maximum(variances, MIN_VARIANCE_M2)), diameter / 10)
            ellipse_pose = pose._replace(yaw=math.atan2(axes[1, 0], axes[0, 0]))
            ellipse = create_marker(header, Marker.CYLINDER, ellipse_pose, size, (*rgb, ELLIPSE_ALPHA))
            ellipse.ns = "ellipses"
            markers.append(ellipse)
    return create_marker_array(header, markers)
