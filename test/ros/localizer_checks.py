"""Assertions on a running simulator and localiser, which the process tests and the launch tests share."""

import math
from itertools import pairwise

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseWithCovarianceStamped
from lifecycle_msgs.srv import GetState
from nav_msgs.msg import Path
from std_srvs.srv import Empty
from topic_recorder import STARTUP_TIMEOUT_S, TopicRecorder, get_pose, to_planar_pose
from visualization_msgs.msg import Marker

from mcl_py.evaluation.run import Trajectory
from mcl_py.events import SECOND
from mcl_py.geometry import Pose, wrap_angle
from mcl_py.ros.topics.endpoints import LATCHED_QOS
from mcl_py.sources.messages.parsing import get_stamp


def check_global_localization(recorder):
    recorder.wait_until(
        lambda: recorder.get_status() == "tracking" and recorder.true_poses, "tracking", STARTUP_TIMEOUT_S
    )
    assert recorder.client.call_service(GetState, "localizer/get_state").current_state.label == "active"
    for message in recorder.wait_for_poses(30)[10:]:
        error = recorder.wait_for_true_pose(get_stamp(message)).to(get_pose(message))
        assert message.header.frame_id == "map"
        assert error.length < 0.1 and abs(error.yaw) < 0.05
        assert np.linalg.eigvalsh(np.reshape(message.pose.covariance, (6, 6))[np.ix_([0, 1, 5], [0, 1, 5])]).min() > 0


def check_transform_matches_pose(recorder):
    """map→odom is post-dated by a second, and with odom→base at the scan's stamp gives amcl_pose."""
    message = recorder.wait_for_poses(5)[2]
    (correction,) = (
        stamped.transform
        for stamped in recorder.get_transforms("map")
        if get_stamp(stamped) == get_stamp(message) + SECOND
    )
    odometry_samples = [
        (get_stamp(stamped), to_planar_pose(stamped.transform.translation, stamped.transform.rotation))
        for stamped in recorder.get_transforms("odom")
    ]
    odometry = Pose(*Trajectory.from_samples(odometry_samples).interpolate_poses(np.array([get_stamp(message)]))[0])
    assert {stamped.child_frame_id for stamped in recorder.get_transforms("map")} == {"odom"}
    composed = to_planar_pose(correction.translation, correction.rotation) @ odometry
    assert (
        math.dist(composed[:2], get_pose(message)[:2]) < 1e-4
        and abs(wrap_angle(composed.yaw - get_pose(message).yaw)) < 1e-4
    )


def check_displays_and_diagnostics(recorder):
    latched_poses = recorder.client.collect_messages(PoseWithCovarianceStamped, "amcl_pose", LATCHED_QOS)
    paths = [recorder.client.collect_messages(Path, topic, 1) for topic in ("estimated_path", "true_path")]
    recorder.wait_until(lambda: latched_poses and all(paths) and recorder.clouds and recorder.hypotheses, "a display")
    cloud = recorder.clouds[-1]
    markers = recorder.hypotheses[-1].markers
    center = np.median([(pose.position.x, pose.position.y) for pose in cloud.poses], axis=0)
    assert len(cloud.poses) >= 100 and math.dist(center, recorder.wait_for_true_pose(get_stamp(cloud))[:2]) < 0.3
    assert [marker.action for marker in markers[:2]] == [Marker.DELETEALL, Marker.ADD]
    assert math.dist(get_pose(markers[1])[:2], recorder.wait_for_true_pose(get_stamp(markers[1]))[:2]) < 0.1
    for last_pose in (messages[-1].poses[-1] for messages in paths):
        assert math.dist(get_pose(last_pose)[:2], recorder.wait_for_true_pose(get_stamp(last_pose))[:2]) < 0.1
    (diagnostic,) = recorder.diagnostics[-1].status
    values = {pair.key: pair.value for pair in diagnostic.values}
    assert (diagnostic.level, values["status"], values["confirmed"]) == (DiagnosticStatus.OK, "tracking", "true")
    assert float(values["fit"]) > 0.6 and int(values["hypotheses"]) >= 1
    assert 0.9 < float(values["odometry_distance_scale"]) < 1.1


def check_kidnap_recovery(recorder):
    """Either the first scan after the kidnap is relocalised, or the status leaves `tracking` until one is."""
    previous_count = len(recorder.statuses)
    pose_count = len(recorder.poses)
    recorder.client.call_service(Empty, "kidnap")

    def has_pose_jumped():
        return any(get_pose(a).to(get_pose(b)).length > 2 for a, b in pairwise(recorder.poses[pose_count - 1 :]))

    recorder.wait_until(lambda: has_pose_jumped() and recorder.get_status() == "tracking", "tracking after the kidnap")
    recorder.wait_for_poses(5)
    errors = [
        recorder.wait_for_true_pose(get_stamp(message)).to(get_pose(message)).length
        for message in recorder.poses[pose_count:]
    ]
    assert errors[-1] < 0.1
    wrong_count = sum(error > 0.5 for error in errors)
    assert wrong_count <= 1 or len(recorder.statuses) > previous_count  # one scan's sweep may span the kidnap


def check_demo(client):
    recorder = TopicRecorder(client)
    check_global_localization(recorder)
    check_transform_matches_pose(recorder)
    check_displays_and_diagnostics(recorder)
    check_kidnap_recovery(recorder)


def compute_cloud_correlation(particles, other_particles):
    """Return the correlation of corresponding particles' x. It is 1 if a cloud was only shifted and scaled."""
    if len(particles) != len(other_particles):
        return 0.0
    return np.corrcoef([[each.pose.position.x for each in cloud] for cloud in (particles, other_particles)])[0, 1]
