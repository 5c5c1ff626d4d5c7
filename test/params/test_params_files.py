import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mcl_py.errors import ParameterError
from mcl_py.params import Params
from mcl_py.params.files import format_params, load_params

BODY = "{max_beams: 90, use_sim_time: true, initial_pose: {x: 1e-1, z: 0}}"


def load(folder, text):
    (folder / "params.yaml").write_bytes(text.encode())
    return load_params(folder / "params.yaml", Params())


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffmax_beams: 90\r\n\r\ninitial_pose.x: 0.1\r\n",
        f"amcl:\n  ros__parameters: {BODY}\nplanner:\n  ros__parameters: {{max_beams: 7, plugins: [a]}}",
        f"/**:\n  ros__parameters: {BODY}",
        f"/robot1/localizer:\n  ros__parameters: {BODY}",
        f"robot1:\n  amcl:\n    ros__parameters: {BODY}",
        f"/**/amcl:\n  ros__parameters: {BODY}",
        f"amcl:\n  ros__parameters: {BODY}\n/**:\n  ros__parameters: {{max_beams: 7, for_others: 1}}",
    ],
)
def test_every_layout_gives_the_same_parameters(text, tmp_path):
    assert load(tmp_path, text) == Params(max_beams=90, initial_x=0.1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("/**:\n  ros__parameters: {max_beam: 9}", "did you mean max_beams"),
        ("planner:\n  ros__parameters: {a: 1}", "no section for localizer or amcl, only planner"),
        ("amcl:\n  ros_parameters: {max_beams: 9}", "two underscores"),
        ("a/amcl:\n  ros__parameters: {max_beams: 9}\nb/amcl:\n  ros__parameters: {max_beams: 8}", "differ"),
        ("max_beams: 9\n\tpf_z: 1", "line 2"),
        ("max_beams:9", "space after each colon"),
        ("max_beams: [1, 2]", "whole number"),
        ("a: &a {a: *a}", "nested"),
        ("a: !!python/name:os.getcwd", "not valid YAML"),
    ],
)
def test_mistakes_are_named(text, cause, tmp_path):
    with pytest.raises(ParameterError, match=cause):
        load(tmp_path, text)


@given(st.floats(0, 100), st.text(max_size=8), st.none() | st.floats(0.01, 1))
def test_written_parameters_load_back(tmp_path_factory, alpha, name, sigma):
    params = Params(alpha1=alpha, map=name, sigma_hit=sigma, set_initial_pose=True)
    assert load(tmp_path_factory.getbasetemp(), format_params(params)) == params


keys = st.sampled_from(["amcl", "/**", "ros__parameters", "initial_pose", "x", "max_beams", "", 3])


@given(st.recursive(st.none() | st.floats() | st.text(max_size=3), lambda inner: st.dictionaries(keys, inner)))
def test_any_file_gives_parameters_or_an_error_that_names_it(tmp_path_factory, content):
    try:
        assert load(tmp_path_factory.getbasetemp(), yaml.safe_dump(content, sort_keys=False)).max_beams >= 1
    except ParameterError as error:
        assert "params.yaml" in str(error)
