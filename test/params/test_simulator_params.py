import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcl_py.errors import ParameterError
from mcl_py.params import Params
from mcl_py.params.simulator import SimParams

numbers = st.floats(-1e6, 1e6)


def test_no_name_is_shared_with_the_localiser():
    assert not SimParams.get_specs().keys() & Params.get_specs().keys()


@pytest.mark.parametrize(
    "route", ["1, 2; 3.5, -4", "1 2;3.5 -4;", "(1, 2), (3.5, -4)", [[1, 2], [3.5, -4]], [1, 2, 3.5, -4]]
)
def test_routes_in_any_fair_spelling(route):
    assert SimParams(route=route).waypoints == [(1, 2), (3.5, -4)]


@given(st.lists(st.tuples(numbers, numbers), min_size=1, max_size=5), st.tuples(numbers, numbers, numbers))
def test_lists_survive_a_round_trip(route, start):
    params = SimParams().updated(SimParams(route=route, true_start=start).get_values())
    assert (params.waypoints, params.start_pose) == (route, start)


@given(st.sampled_from(["start", "route", "kidnap_times"]), st.text("0123456789.,; -+e[]()'naif", max_size=12))
def test_any_text_is_taken_or_refused_by_name(name, text):
    try:
        outcome = SimParams().updated({name: text}).get_values()[name] == text.strip()
    except ParameterError as error:
        outcome = name in str(error)
    assert outcome


def test_faults_are_put_in_order():
    params = SimParams(kidnap_times=20, slip_times="30, 5", odom_reset_times="None")
    assert params.schedule == [(5, "slip"), (20, "kidnap"), (30, "slip")]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("start", "1, 2"),
        ("start", "1, 2, nan"),
        ("route", "1, 2, 0; 3, 4, 0"),
        ("route", [(1, 2, 0), (3, 4, 0)]),
        ("route", "1,5 2,5; 3,5 4,5"),
        ("route", "tuor"),
        ("kidnap_times", "-1"),
        ("lidar_range_min", 20),
    ],
)
def test_bad_values_are_refused_by_name(name, value):
    with pytest.raises(ParameterError, match=name):
        SimParams().updated({name: value})
