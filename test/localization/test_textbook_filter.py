import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcl_py.errors import ParameterError
from mcl_py.evaluation.experiment import TrialSummary, run_trial
from mcl_py.events import PoseFix, Range
from mcl_py.filters.particle_set import compose_poses
from mcl_py.filters.resampling import resample_multinomial
from mcl_py.geometry import Gaussian, Pose
from mcl_py.kernels.particles import select_systematic
from mcl_py.localization.factory import localizer
from mcl_py.maps.load import load_map
from mcl_py.models.motion import OmniMotionModel
from mcl_py.models.textbook import TextbookRangeModel, create_textbook_motion_model
from mcl_py.params import Params
from mcl_py.params.files import format_params, load_params
from mcl_py.params.textbook import PRESETS
from mcl_py.sim.scenario import load_scenario

MAT = load_map("mat")
TEXTBOOK = Params().updated({"preset": "mat_textbook", "random_seed": 1})
CLASSIC = Params().updated({"preset": "vex_classic", "random_seed": 1})
FORWARD_RANGE = Range(0, 1.0, range_max=2.0)  # the range from (1, 1) along either axis


def create_started_filter(params, **changes):
    estimator = localizer(MAT, params.updated({name.replace("__", "."): value for name, value in changes.items()}))
    estimator.reset(Gaussian.from_std(Pose(1, 1), 0, 0))
    return estimator


def run_trials(scenario, changes, seed_count=6):
    low_rates = {"preset": "mat_textbook", "tick_rate": 10, "gyro_rate": 10}
    return TrialSummary.from_trials(
        [run_trial(load_scenario(scenario).updated(low_rates | changes), seed) for seed in range(seed_count)], 0.1
    )


def test_velocity_motion_worked_example():
    poses = compose_poses(np.array([[2], [3], [math.radians(30)]]), Pose(0.5, 0.0, math.radians(10)))
    pose = Pose(*poses[:, 0])
    assert pose == pytest.approx((2.4330, 3.2500, math.radians(40)), abs=1e-4)
    landmark_in_base = pose.to(Pose(5, 7))
    assert landmark_in_base.length == pytest.approx(4.5444, abs=1e-4)
    assert math.degrees(math.atan2(landmark_in_base.y, landmark_in_base.x)) == pytest.approx(15.61, abs=0.005)


@pytest.mark.parametrize(("offset", "expected_parents"), [(0.05, [1, 1, 3, 4, 5]), (0.10, [1, 2, 3, 4, 5])])
def test_systematic_resampling_worked_example(offset, expected_parents):
    assert (select_systematic(np.array([0.4, 0.1, 0.3, 0.2, 0.4]), 5, 5 * offset) + 1).tolist() == expected_parents


@given(st.lists(st.sampled_from([0.0, 0.1, 1.0, 7.0]), min_size=1, max_size=8).filter(any))
def test_multinomial_parent_frequencies_match_weights(weights):
    weights = np.array(weights)
    frequencies = (
        np.bincount(resample_multinomial(weights, 4000, np.random.default_rng(0)), minlength=len(weights)) / 4000
    )
    assert frequencies == pytest.approx(weights / weights.sum(), abs=0.04)
    assert not frequencies[weights == 0].any()


@pytest.mark.parametrize(
    ("params", "step", "expected_std"),
    [
        (TEXTBOOK, Pose(), (0.01, 0.01, 0)),
        (TEXTBOOK, Pose(0.3, 0, 1), (0.01, 0.01, 0)),
        (CLASSIC, Pose(0.2), (0.02, 0.2 * 0.02, math.hypot(0.02, 0.02))),
        (CLASSIC, Pose(0, 0, 0.5), (0.05, 0, 0.05)),
    ],
)
def test_motion_noise_is_gaussian_with_published_std(params, step, expected_std):
    poses = np.zeros((3, 20_000))
    create_textbook_motion_model(params, 1).sample_motion(poses, step, np.random.default_rng(0))
    assert poses.std(axis=1) == pytest.approx(expected_std, rel=0.03, abs=1e-6)
    assert np.mean((poses[0] - poses[0].mean()) ** 4) / poses[0].var() ** 2 == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize(
    ("params", "reading", "x", "expected_likelihood"),
    [
        (TEXTBOOK, 1.0, 1.0, 1.0),
        (TEXTBOOK, 1.0, 1.1, math.exp(-2)),
        (TEXTBOOK, math.inf, 1.0, 1.0),
        (CLASSIC, 1.0, 1.0, 0.3989),
        (CLASSIC, 1.0, 0.2, 19.47 * math.exp(-8) / math.sqrt(math.tau)),  # four standard expected_std
        (CLASSIC, math.inf, 0.5, 0.3989 / (1 + 0.5942 * 3**4)),
    ],
)
def test_likelihoods_match_published_values(params, reading, x, expected_likelihood):
    log_likelihoods = TextbookRangeModel(MAT, params).log_likelihood(
        np.array([[x], [1.0], [0.0]]), Range(0, reading, 1.2, 0, 0.5)
    )
    assert math.exp(log_likelihoods[0]) == pytest.approx(expected_likelihood, rel=2e-3)


@pytest.mark.parametrize(("step", "seconds", "update_count"), [(Pose(0.011), 0.02, 5), (Pose(), 0.5, 4)])
def test_vex_classic_resamples_after_two_inches_or_two_seconds(step, seconds, update_count):
    estimator = create_started_filter(CLASSIC)
    has_uniform_weights = []
    for _ in range(update_count):
        estimator.predict(step, seconds)
        estimator.correct(FORWARD_RANGE)
        has_uniform_weights.append(np.ptp(estimator.cloud()[1]) == 0)
    assert has_uniform_weights == [False] * (update_count - 1) + [True]


def test_vex_classic_skips_resampling_at_low_likelihood():
    estimator = create_started_filter(CLASSIC)
    estimator.predict(Pose(), 3)
    estimator.correct(Range(0, 0.05, 2.0))
    assert np.ptp(estimator.cloud()[1]) > 0


def test_vex_classic_redraws_particles_outside_field():
    estimator = create_started_filter(CLASSIC)
    estimator.predict(Pose(3), 1)
    estimator.correct(FORWARD_RANGE)
    positions = estimator.cloud()[0][:2]
    assert 0 < positions.min() < 0.1 and 1.9 < positions.max() < 2


def test_mat_textbook_weighs_at_5_hz_except_during_turns():
    estimator = create_started_filter(TEXTBOOK, plain__motion_std=0)
    changed = []
    for turn in (0, 0, 0, 0, 0.05, 0.05, 0.05):
        before = estimator.cloud()[0][:2]
        estimator.predict(Pose(yaw=turn), 0.1)
        estimator.correct(FORWARD_RANGE)
        changed.append(not np.allclose(estimator.cloud()[0][:2], before))
    assert changed == [True, False, True, False, False, False, False]


def test_jitter_makes_resampled_particles_distinct():
    counts = []
    for jitter in (0, 0.008):
        estimator = create_started_filter(TEXTBOOK, plain__jitter=jitter)
        estimator.correct(FORWARD_RANGE)
        counts.append(len(set(estimator.cloud()[0][0])))
    assert counts[0] < 220 and counts[1] == 300


def test_mean_of_four_modes_lies_between_them():
    params = TEXTBOOK.updated({"heading_source": "filter", "max_particles": 20_000})
    poses = []
    for estimate in ("cloud", "cluster"):
        estimator = localizer(MAT, params.updated({"plain.estimate": estimate}))
        for name, yaw in (("front", 0), ("left", math.pi / 2), ("right", -math.pi / 2)):
            estimator.predict(Pose(), 0.2)
            estimator.correct(Range(0, 0.3 if name == "front" else 1.0, 2.0, mount=Pose(yaw=yaw), sensor=name))
        poses.append(estimator.get_belief().pose)
    assert math.dist(poses[0][:2], (1, 1)) < 0.3
    assert math.dist(poses[1][:2], (1, 1)) > 0.5


def test_pose_fix_moves_the_estimate():
    estimator = create_started_filter(TEXTBOOK)
    estimator.correct(PoseFix(0, Gaussian.from_std(Pose(1.08, 1, 0), 0.02, 0.1)))
    assert estimator.get_belief().pose.x == pytest.approx(1.07, abs=0.02)


def test_explicit_parameters_override_preset_in_either_order():
    explicit = {"max_particles": 20}
    preset = {"preset": "mat_textbook"}
    variants = (
        Params().updated(explicit | preset),
        Params().updated(explicit).updated(preset),
        Params().updated(preset).updated(explicit),
    )
    assert {(each.max_particles, each.method, each.range_std) for each in variants} == {(20, "plain", 0.05)}
    assert Params().updated(preset | {"max_particles": 2000}).max_particles == 2000


def test_changing_preset_resets_previous_values():
    assert TEXTBOOK.updated({"preset": "VEX_classic"}) == CLASSIC
    assert CLASSIC.updated({"preset": "none", "random_seed": -1}) == Params()
    with pytest.raises(ParameterError, match="one of none, mat_textbook"):
        Params().updated({"preset": "textbook"})


@pytest.mark.parametrize("name", PRESETS)
def test_preset_round_trips_through_file(tmp_path, name):
    params = Params().updated({"preset": name, "max_particles": 20})
    path = tmp_path / "params.yaml"
    for text in (format_params(params), f"max_particles: 20\npreset: {name}"):
        path.write_text(text)
        assert load_params(path, Params()) == params


def test_too_few_particles_fail_to_localize():
    small_filter = run_trials("mat", {"max_particles": 10})
    default_filter = run_trials("mat", {})
    assert small_filter.success_count <= 4 and default_filter.success_count == 6
    assert default_filter.final_error < 0.05 and 0.04 < default_filter.final_spread < 0.07


@pytest.mark.parametrize(("changes", "max_std"), [({"range_std": 0.005}, 0.04), ({"plain.motion_std": 0}, 0.01)])
def test_too_little_noise_causes_overconfidence(changes, max_std):
    summary = run_trials("mat", changes)
    assert summary.success_count <= 4 and summary.consistent_count <= 2 and summary.tracking_count == 6
    assert summary.final_spread < min(max_std, summary.final_error / 2)


def test_too_much_noise_only_increases_covariance():
    summary = run_trials("mat", {"range_std": 0.2})
    assert summary.success_count == 6 and 0.07 < summary.final_spread < 0.11


def test_kidnap_recovery_requires_rescattering():
    assert run_trials("mat_kidnap", {}).success_count <= 3
    assert run_trials("mat_kidnap", {"plain.rescatter_below": 0.001}).success_count == 6


def test_unmapped_card_causes_overconfidence():
    summary = run_trials("mat_card", {"preset": "mat_textbook_y"}, seed_count=3)
    assert 0.07 < summary.final_error < 0.11 and summary.final_spread < 0.03 and not summary.consistent_count


def test_vex_classic_tracks_vex_robot():
    scenario = load_scenario("vex").updated({"preset": "vex_classic", "duration": 8, "shove_times": "", "pieces": 0})
    assert run_trial(scenario, 1).rms_error < 0.08


def test_lidar_corrects_drifting_odometry():
    changes = {"method": "plain", "duration": 15, "odom_turn_bias": 0.05, "max_particles": 500}
    trial = run_trial(load_scenario("tracking").updated(changes), seed=1)
    assert trial.rms_error < 0.15
    assert trial.final_status == "tracking"


def test_custom_models_survive_reconfiguration():
    class EastwardModel:
        def log_likelihood(self, poses, reading):
            return -50 * (poses[0] - 1.8) ** 2

    class HalfStepModel(OmniMotionModel):
        def compute_mean(self, step):
            return Pose(step.x / 2, step.y / 2, step.yaw)

    params = Params(random_seed=1).updated({"preset": "mat_textbook"})
    estimator = localizer(MAT, params)
    estimator.models[Range] = EastwardModel()
    estimator.motion_model = HalfStepModel(params)
    estimator.set_map(MAT)
    estimator.correct(Range(0, 1.0, 4.0))
    estimator.predict(Pose(-1.0, 0, 0), 0.01)
    assert estimator.get_belief().pose.x == pytest.approx(1.8 - 0.5, abs=0.05)
