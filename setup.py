import re
from pathlib import Path

from setuptools import find_packages, setup

NAME = "mcl_py"
HERE = Path(__file__).parent


def list_data_files(directory: str, pattern: str) -> tuple[str, list[str]]:
    paths = sorted((HERE / directory).glob(pattern))
    return f"share/{NAME}/{directory}", [f"{directory}/{path.name}" for path in paths]


setup(
    name=NAME,
    version=re.findall(r'__version__ = "(.+)"', (HERE / NAME / "__init__.py").read_text(encoding="utf-8"))[0],
    description="Monte Carlo localisation for ROS 2, with a core that needs no ROS",
    license="Apache-2.0",
    maintainer="Mclpy maintainers",
    maintainer_email="maintainers@users.noreply.mclpy.example",
    python_requires=">=3.12",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={"": ["*.yaml", "*/*.yaml", "py.typed"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        list_data_files("launch", "*launch.py"),
        list_data_files("config", "*.*"),
    ],
    # The lower bounds are Ubuntu 24.04's versions, except for the three libraries that package.xml takes from pip.
    install_requires=[
        "backports.zstd>=1.0; python_version < '3.14'",
        "lz4>=4.0",
        "matplotlib>=3.6",
        "numba>=0.59",
        "numpy>=1.26",
        "Pillow>=10.2",
        "PyYAML>=6.0.1",
        "rosbags>=0.11.9",
        "scipy>=1.11",
        "tqdm>=4.66",
        "transforms3d>=0.4.2",  # 0.4.1 fails on import with numpy 2
    ],
    extras_require={
        "test": ["hypothesis", "pytest"],  # colcon looks here to choose pytest
        "view": ["rerun-sdk>=0.47"],
    },
    entry_points={
        "console_scripts": [
            "mcl_py = mcl_py.cli.main:main",
            "amcl = mcl_py.ros.amcl:main",
            "localizer = mcl_py.ros.localizer:main",
            "slam = mcl_py.ros.slam:main",
            "simulator = mcl_py.ros.simulator:main",
        ]
    },
)
