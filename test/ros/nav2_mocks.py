"""A map server and a lifecycle manager for launch tests on machines that lack Nav2. Run as `nav2_mocks.py NAME`."""

import os
import signal
import sys
from pathlib import Path

EXECUTABLES = {"nav2_map_server": "map_server", "nav2_lifecycle_manager": "lifecycle_manager"}


def install_mocks(prefix):
    """Install the mocks under `prefix`, and append it to AMENT_PREFIX_PATH, so that real packages take precedence."""
    index = prefix / "share/ament_index/resource_index/packages"
    index.mkdir(parents=True)
    for package, name in EXECUTABLES.items():
        (index / package).touch()
        (prefix / "lib" / package).mkdir(parents=True)
        script = prefix / "lib" / package / name
        script.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{__file__}" {name} "$@"\n')
        script.chmod(0o755)
    os.environ["AMENT_PREFIX_PATH"] += f"{os.pathsep}{prefix}"


def main(name):
    import rclpy
    from nav2_clients import LifecycleManager
    from nav_msgs.msg import OccupancyGrid

    from mcl_py.maps.map_file import read_map
    from mcl_py.ros.demo.harness import Client
    from mcl_py.ros.topics.endpoints import LATCHED_QOS, message_factory

    rclpy.init()
    node = rclpy.create_node(name, automatically_declare_parameters_from_overrides=True)
    with Client() as client:
        signal.signal(signal.SIGINT, lambda *_: os._exit(0))
        if name == "map_server":
            grid = read_map(Path(node.get_parameter("yaml_filename").value))
            node.create_publisher(OccupancyGrid, "map", LATCHED_QOS).publish(
                message_factory.create_grid(grid, 0, "map")
            )
        elif node.get_parameter("autostart").value and node.get_parameter("node_names").value == ["map_server", "amcl"]:
            LifecycleManager(client, node.get_namespace().rstrip("/") + "/").start_up()
        client.spin_for(3600)


if __name__ == "__main__":
    main(sys.argv[1])
