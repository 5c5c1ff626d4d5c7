"""Parameters that affect only a running node. A replay accepts them, so that one file serves both."""

from dataclasses import dataclass

from mcl_py.params.schema import Parameters, declare_param


@dataclass(frozen=True)
class NodeParams(Parameters):
    """The node"""

    first_map_only: bool = declare_param(False, "Ignore every map after the first usable one")
    always_reset_initial_pose: bool = declare_param(
        False, "Discard the pose at `cleanup`, instead of resuming at `configure`"
    )
    save_pose_rate: float = declare_param(0.5, "The rate at which a tracked pose is saved. 0 or less: never", "Hz")
    initialize_at_saved_pose: bool = declare_param(
        False, "Start at the saved pose, if the map and the first scan agree with it"
    )
    saved_pose_filepath: str | None = declare_param(
        None, "The saved pose's file. Auto: one for each node and namespace, in `~/.ros/mcl_py` or under `$ROS_HOME`"
    )
    update_map: bool = declare_param(False, "Learn changes to the map while tracking, and publish it on `updated_map`")
    updated_map_directory: str = declare_param(
        "results/updated_map", "The output directory of the service `save_updated_map`. A number is added if it exists"
    )
    bond_heartbeat_period: float = declare_param(
        0.1, "The period of `amcl`'s heartbeats to the lifecycle manager. 0 or less: no bond", "s", high=3600
    )
    autostart_node: bool = declare_param(False, "`amcl` configures and activates itself, as `localizer` always does")
