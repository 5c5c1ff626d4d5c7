import importlib

import pytest


@pytest.fixture(autouse=True, scope="session")
def ros_home(tmp_path_factory):
    """The directory of the nodes' logs and saved poses."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROS_HOME", str(home := tmp_path_factory.mktemp("ros_home")))
        yield home


@pytest.fixture
def client():
    """A node in a private ROS domain, which the processes that a test starts inherit."""
    from mcl_py.ros.demo.harness import Client, isolate_ros_domain

    isolate_ros_domain()
    with Client() as client:
        yield client


@pytest.fixture(scope="module")
def amcl_process():
    from node_processes import run_node

    from mcl_py.ros.demo.harness import isolate_ros_domain

    importlib.import_module("mcl_py.localization.mcl")  # compiles the kernels before any timeout starts
    domain_id = isolate_ros_domain()
    with run_node("amcl") as process:
        yield process, domain_id


@pytest.fixture
def amcl(amcl_process, monkeypatch):
    """The lifecycle manager of an unconfigured `amcl`."""
    from amcl_manager import AmclManager

    from mcl_py.ros.demo.harness import Client

    process, domain_id = amcl_process
    monkeypatch.setenv("ROS_DOMAIN_ID", str(domain_id))
    with Client() as client:
        manager = AmclManager(client, process)
        yield manager
        manager.reset()
