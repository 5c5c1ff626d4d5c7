import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcl_py.errors import ParameterError
from mcl_py.params import Params
from mcl_py.params.files import format_params, load_params


def load(folder, lines, node="amcl"):
    (folder / "nav2.yaml").write_text(f"{node}:\n  ros__parameters: {{{lines}}}")
    return load_params(folder / "nav2.yaml", Params())


@pytest.mark.parametrize(
    ("name", "spelt", "meant"),
    [
        ("alpha1", 1, 1.0),
        ("alpha1", " 1e-3 ", 0.001),
        ("max_beams", 90.0, 90),
        ("tf_broadcast", "False", False),
        ("sigma_hit", "AUTO", "auto"),
        ("robot_model_type", "nav2_amcl::OmniMotionModel", "omni"),
        ("robot_model_type", "Omnidirectional", "omni"),
        ("robot_model_type", "nav2_amcl::DifferentialMotionModel", "differential"),
        ("laser_model_type", "likelihood_field_prob", "likelihood_field"),
    ],
)
def test_fair_spellings_are_understood(name, spelt, meant):
    value = Params().updated({name: spelt}).get_values()[name]
    assert (value, type(value)) == (meant, type(meant))


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("alpha1", math.nan, "a finite number"),
        ("max_speed", math.inf, "a finite number"),
        ("alpha1", "0,2", "such as 0.5"),
        ("alpha1", -0.1, "at least 0"),
        ("max_beams", 1.5, "a whole number"),
        ("max_beams", "auto", "a whole number"),
        ("max_particles", 10**12, "at most"),
        ("max_particles", -1, "at least 1"),
        ("tf_broadcast", 2, "true, false"),
        ("odom_frame_id", 3, "text"),
        ("robot_model_type", "my::Plugin", "differential, omni"),
        ("Max_Beam", 3, "did you mean max_beams"),
    ],
)
def test_a_bad_value_is_refused_with_the_remedy(name, value, remedy):
    with pytest.raises(ParameterError, match=f"{name}.*{remedy}"):
        Params().updated({name: value})


@pytest.mark.parametrize(
    ("lines", "repaired"),
    [
        ("min_particles: -1", {}),
        ("max_particles: -5", {}),
        ("resample_interval: 0", {}),
        ("laser_likelihood_max_dist: -1.0", {}),
        ("laser_model_type: likelyhood", {}),
        ("odom_model_type: diff", {}),
        ("min_particles: 3000", {"min_particles": 3000, "max_particles": 3000}),
        ("max_particles: 100", {"max_particles": 500}),
    ],
)
def test_nav2_s_start_up_repairs_are_made_with_a_warning(lines, repaired, tmp_path, caplog):
    assert load(tmp_path, lines) == Params(**repaired) and len(caplog.records) == 1


@pytest.mark.parametrize("lines", ["max_particles: .nan", "max_particles: many", "max_particles: 1000000000"])
def test_nonsense_is_not_repaired(lines, tmp_path):
    with pytest.raises(ParameterError, match="max_particles"):
        load(tmp_path, lines)


def test_a_saved_file_needs_no_repair(tmp_path):
    (tmp_path / "saved.yaml").write_text(format_params(Params(max_particles=100)))
    assert load_params(tmp_path / "saved.yaml", Params()).max_particles == 100


def test_beluga_s_start_covariance_is_used(tmp_path):
    start = load(tmp_path, "set_initial_pose: true, initial_pose: {x: 1, covariance_x: 2, covariance_xyaw: -0.1}").start
    assert (start.pose, start.covariance.tolist()) == ((1, 0, 0), [[2, 0, -0.1], [0, 0, 0], [-0.1, 0, 0]])


@given(st.sampled_from(sorted(Params.get_specs())), st.none() | st.booleans() | st.integers() | st.floats() | st.text())
def test_any_value_is_refused_in_one_line_or_can_be_given_back(name, value):
    try:
        values = Params().apply_startup_changes({name: value}).get_values()
    except ParameterError as error:
        assert name in str(error) and "\n" not in str(error)
    else:
        assert Params().updated(values).get_values() == values
