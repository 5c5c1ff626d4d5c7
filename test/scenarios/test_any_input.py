"""Malformed, reordered and non-finite input, and extreme parameters: no crash, and no output that is not finite."""

import dataclasses
import math
import tracemalloc
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.recordings import MOUNT, compute_ranges, create_drive_messages, create_room, get_true_pose, write_bag

from mcl_py.cli.main import main
from mcl_py.errors import MclError, MessageError
from mcl_py.events import MAX_RAYS, SECOND, Heading, InitialPose, Landmarks, Odometry, PoseFix, Range, Scan
from mcl_py.geometry import Gaussian
from mcl_py.localization.factory import localizer
from mcl_py.maps.landmarks import LandmarkMap
from mcl_py.maps.map_file import save_map
from mcl_py.params import Params
from mcl_py.params.filter import MAX_PARTICLES
from mcl_py.runtime.pipeline import Pipeline
from mcl_py.sources.messages.parsing import grid_from_message

TAGS = np.array([(0.0, 1.0), (8.0, 1.0), (3.0, 6.0)])
GRID = dataclasses.replace(create_room(), landmarks=LandmarkMap(np.arange(3), TAGS))
EXAMPLE_COUNT = 40
METHODS = Params.get_spec("method").choices
EXTREME_VALUES = [
    0.0,
    -0.0,
    5e-324,
    1e-30,
    1e-9,
    -1.0,
    3.0,
    99.0,
    1e4,
    3e7,
    -3e7,
    1e20,
    3e38,
    1e308,
    math.inf,
    -math.inf,
    math.nan,
]

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
extreme_floats = st.sampled_from(EXTREME_VALUES)


def create_valid_events(tick):
    """Return one valid event of every type, keyed by type."""
    stamp = 100 * SECOND + tick * SECOND // 5
    pose = get_true_pose(tick / 5)
    ranges = compute_ranges(pose @ MOUNT, np.arange(90) * math.tau / 90)
    x, y = pose.inverse().transform_points(*TAGS.T)
    return {
        Odometry: Odometry(stamp, pose),
        Heading: Heading(stamp, pose.yaw),
        InitialPose: InitialPose(stamp, Gaussian.from_std(pose, 0.1, 0.1)),
        Scan: Scan(stamp, ranges, 0.0, math.tau / 90, 12.0, mount=MOUNT),
        Range: Range(stamp, float(ranges[0]), 12.0, 0.02, 0.1, MOUNT),
        Landmarks: Landmarks(stamp, np.arange(3), np.hypot(x, y), np.arctan2(y, x)),
        PoseFix: PoseFix(stamp, Gaussian.from_std(pose, 0.05, 0.05)),
    }


EVENTS_BY_TICK = [create_valid_events(tick) for tick in range(6)]


def corrupt_value(draw, value):
    """Return `value` with one field or a slice of its elements replaced by an extreme value."""
    if isinstance(value, tuple):
        part = draw(st.sampled_from(value._fields))
        return value._replace(**{part: corrupt_value(draw, getattr(value, part))})
    if isinstance(value, np.ndarray):
        corrupted = value.copy()
        first_index = draw(st.integers(0, 8))
        replacements = st.sampled_from([-1, -7, 0, 99, 2**62]) if value.dtype.kind == "i" else extreme_floats
        with np.errstate(over="ignore"):
            corrupted.flat[first_index :: draw(st.sampled_from([1, 4, 1000]))] = draw(replacements)
        return corrupted[: draw(st.sampled_from([None, None, 0, 1]))] if value.ndim == 1 else corrupted
    if isinstance(value, int):
        return draw(st.sampled_from([0, -1, value - 6 * SECOND, value - SECOND, value + 1, value + 10**16, 2**61]))
    return draw(st.text(max_size=1) if isinstance(value, str) else extreme_floats)


@st.composite
def draw_event_stream(draw, max_fault_count):
    kinds = draw(st.sets(st.sampled_from([Scan, Range, Landmarks, PoseFix]), min_size=1)) | {Odometry, Heading}
    initial_pose_tick = draw(st.integers(0, len(EVENTS_BY_TICK)))
    events = [
        event
        for tick_index, tick in enumerate(EVENTS_BY_TICK)
        for kind, event in tick.items()
        if kind in kinds or (kind is InitialPose and tick_index == initial_pose_tick)
    ]
    for _ in range(draw(st.integers(0, max_fault_count))):
        kind = draw(st.sampled_from(list(EVENTS_BY_TICK[0])))
        fault_mode = draw(st.sampled_from(["once", "persistent", "reordered"]))
        indices = [index for index, event in enumerate(events) if isinstance(event, kind)][draw(st.integers(0, 3)) :]
        if indices and fault_mode == "reordered":
            events.insert(draw(st.integers(0, len(events))), events[indices[0]])
        elif indices:
            name = draw(st.sampled_from([each.name for each in dataclasses.fields(kind) if each.name != "sweep"]))
            value = corrupt_value(draw, getattr(events[indices[0]], name))
            for index in indices[: 1 if fault_mode == "once" else None]:
                with suppress(MessageError):
                    events[index] = dataclasses.replace(events[index], **{name: value})
    return events


def get_extreme_values(spec):
    if spec.choices or spec.kind is bool:
        return spec.choices or (False, True)
    high = min(spec.high, 5000 if spec.kind is int else 1e308)  # limits the run time
    return [each for each in (max(spec.low, -1e308), 0, 1e-300, high) if spec.low <= each and each == spec.kind(each)]


TUNABLE_SPECS = [
    spec for name, spec in Params.get_specs().items() if spec.kind is not str or (spec.choices and name != "method")
]
override_lists = st.lists(
    st.sampled_from([(spec.name, value) for spec in TUNABLE_SPECS for value in get_extreme_values(spec)]), max_size=25
)


def assert_finite_estimates(params, events):
    pipeline = Pipeline(localizer(GRID, params), params)
    for event in events:
        for each in pipeline.push(event):
            gaussians = [
                (each.pose, each.covariance),
                *(hypothesis[:2] for hypothesis in each.hypotheses),
                each.confirmed or (),
            ]
            parts = [part for gaussian in gaussians for part in gaussian]
            parts += [each.calibration, each.map_from_odom or 0, [hypothesis.weight for hypothesis in each.hypotheses]]
            assert all(np.isfinite(part).all() for part in parts), each
            assert 0 <= each.fit <= 1 + 1e-9 and (each.covariance.diagonal() >= 0).all(), each
    assert all(np.isfinite(part).all() for part in pipeline.estimator.cloud())


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=EXAMPLE_COUNT)
@given(
    events=draw_event_stream(max_fault_count=6),
    heading=st.sampled_from(Params.get_spec("heading_source").choices),
    beam=st.booleans(),
)
def test_corrupt_events_give_finite_estimates(method, events, heading, beam):
    model = "beam" if beam else "likelihood_field"
    params = Params(method=method, heading_source=heading, laser_model_type=model, max_particles=100, random_seed=1)
    assert_finite_estimates(params, events)


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=EXAMPLE_COUNT)
@given(events=draw_event_stream(max_fault_count=0), overrides=override_lists)
def test_extreme_parameters_give_finite_estimates(method, events, overrides):
    params = Params(max_particles=100).updated({**dict(overrides), "method": method, "random_seed": 1})
    assert_finite_estimates(params, events)


def corrupt_message(draw, message):
    names = [each.name for each in dataclasses.fields(message) if not each.name.startswith("__")]
    name = draw(st.sampled_from(names))
    value = getattr(message, name)
    if dataclasses.is_dataclass(value):
        value = corrupt_message(draw, value)
    elif isinstance(value, list):
        value = [corrupt_message(draw, each) for each in value] * draw(st.integers(0, 2))
    elif isinstance(value, np.ndarray):
        value = np.full_like(value, draw(st.sampled_from([0, -1, 3e38, math.inf, math.nan])))
    elif isinstance(value, str):
        value = draw(st.sampled_from(["", "map", "odom", "base_link", "laser", "tag_1"]))
    else:
        value = draw(
            st.sampled_from([0, 2**31 - 1]) if isinstance(value, int) else extreme_floats.filter(lambda n: n != 1e308)
        )
    return dataclasses.replace(message, **{name: value})


@settings(max_examples=15)
@given(st.data())
def test_corrupt_bag_is_replayed_and_checked_or_rejected(tmp_path_factory, data):
    directory = tmp_path_factory.mktemp("bag")
    messages = create_drive_messages(8)
    index_strategy = st.integers(0, len(messages) - 1)
    for source, target in data.draw(st.lists(st.tuples(index_strategy, index_strategy), min_size=3, max_size=10)):
        topic, message = messages.pop(source)
        messages.insert(target, (topic, corrupt_message(data.draw, message)))
    save_map(create_room(), directory / "room.yaml")
    inputs = [str(write_bag(directory / "bag", messages)), "--map", str(directory / "room.yaml"), "--seed", "1"]
    assert main(["check", *inputs]) in (0, 3)
    if main(["localize", *inputs, "--no-plot", "--out", str(directory / "out")]) == 0:
        assert np.isfinite(
            np.loadtxt(directory / "out/estimates.csv", delimiter=",", skiprows=1, usecols=range(8))
        ).all()


@pytest.mark.parametrize(
    "create_oversized",
    [
        lambda: grid_from_message(SimpleNamespace(info=SimpleNamespace(width=30_000, height=30_000), data=[])),
        lambda: Scan(0, np.broadcast_to(1.0, 100 * MAX_RAYS), 0.0, 0.1, 9.0),
        lambda: Params(max_particles=MAX_PARTICLES + 1),
        lambda: Params(min_particles=MAX_PARTICLES + 1),
    ],
    ids=["map", "scan", "max_particles", "min_particles"],
)
def test_oversized_inputs_are_rejected_before_allocation(create_oversized):
    tracemalloc.start()
    try:
        with pytest.raises(MclError, match=r"cells|rays|at most"):
            create_oversized()
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
