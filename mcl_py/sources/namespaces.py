"""Assigns topics to robots by namespace, for systems and bags that contain several robots."""

from collections.abc import Mapping, Sequence

from mcl_py.sources.messages.message_types import ODOMETRY, RANGE, TF_TYPES


def find_range_topics(graph: Mapping[str, Sequence[str]], namespace: str, odom_topic: str) -> list[str]:
    """Return the Range topics under `namespace`, except those of other robots. `graph` maps topics to their types."""
    local_graph = {topic: types for topic, types in graph.items() if topic.startswith(namespace.rstrip("/") + "/")}
    motion_topics = [topic for topic, types in local_graph.items() if {*TF_TYPES, ODOMETRY} & {*types}]
    own_namespaces = "", find_robot_namespace(odom_topic, [odom_topic, *motion_topics]), namespace + "/"
    return [
        topic
        for topic, types in local_graph.items()
        if RANGE in types and find_robot_namespace(topic, motion_topics) in own_namespaces
    ]


def find_robot_namespace(topic: str, motion_topics: list[str]) -> str:
    """Return the outermost namespace of `topic` that has one of `motion_topics` (TF or odometry), or "" if none."""
    namespaces = (_get_namespace(motion_topic) for motion_topic in motion_topics)
    return min((name for name in namespaces if len(name) > 1 and topic.startswith(name)), key=len, default="")


def filter_by_namespace(sensor_topic: str, topics: list[str]) -> list[str]:
    """Return the `topics` whose namespace contains `sensor_topic`, or all of them if there is no such topic."""
    relative_name = sensor_topic.lstrip("/")
    return [topic for topic in topics if relative_name.startswith(_get_namespace(topic).lstrip("/"))] or topics


def match_topic_name(name: str, topics: list[str]) -> list[str]:
    """Return the `topics` that equal `name` or, if there is none, that have this relative name in any namespace."""
    exact_matches = [topic for topic in topics if topic.lstrip("/") == name.lstrip("/")]
    return exact_matches or [topic for topic in topics if topic.endswith(f"/{name}")]


def _get_namespace(topic: str) -> str:
    return topic[: topic.rfind("/") + 1]
