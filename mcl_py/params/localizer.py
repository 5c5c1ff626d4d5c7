"""The localiser's parameters: the filter's, and those that connect it to a robot."""

from dataclasses import dataclass

from mcl_py.params.filter import FilterParams, LaserParams, MotionParams, SearchParams, StartParams
from mcl_py.params.grid_slam import GridSlamParams
from mcl_py.params.landmarks import LandmarkParams
from mcl_py.params.node import NodeParams
from mcl_py.params.range_sensors import RangeSensorParams
from mcl_py.params.slam import SlamParams
from mcl_py.params.textbook import TextbookParams
from mcl_py.params.topics import TopicParams
from mcl_py.params.unused import UnusedParams


@dataclass(frozen=True)
class Params(
    UnusedParams,
    NodeParams,
    TopicParams,
    GridSlamParams,
    SlamParams,
    LandmarkParams,
    TextbookParams,
    RangeSensorParams,
    SearchParams,
    FilterParams,
    LaserParams,
    MotionParams,
    StartParams,
):
    """All of the localiser's parameters, under one flat set of names."""
