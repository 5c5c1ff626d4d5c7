"""`mcl_py experiment`: repeat a scenario over seeds and swept parameters, and compare the outcomes."""

import argparse
import logging
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from mcl_py.cli.console import format_table
from mcl_py.cli.options import add_run_options, parse_params, require_positive
from mcl_py.cli.output import stage_results, write_csv
from mcl_py.cli.parameter_checks import warn_of_unused_params
from mcl_py.errors import ParameterError
from mcl_py.files import escape_surrogates, expand_user_path

if TYPE_CHECKING:
    from mcl_py.evaluation.experiment import Trial, TrialSummary
    from mcl_py.sim.scenario import Scenario

log = logging.getLogger(__name__)

TABLE = "table.csv"
RUNS = "runs.csv"
PLOT = "experiment.png"
# The stored names of the fields of TrialSummary and Trial.
TABLE_COLUMNS = (
    *("runs", "within", "honest", "tracking", "final_error", "final_spread", "rms_error"),
    *("good", "false_tracking", "max_tracking_error", "tracking_share"),
)
RUNS_COLUMNS = (
    *("seed", "final_error", "final_spread", "final_status", "honest", "rms_error"),
    *("good", "false_tracking_seconds", "max_tracking_error", "tracking_share"),
)
ROBOT = "robot"  # the name under which the robot files are swept
MAX_PLOTTED_SETTINGS = 200

Setting = dict[str, str]  # one value for each swept parameter


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "experiment",
        help="repeat a simulation over seeds and settings",
        description="Repeat a scenario over seeds, for each value of the swept parameters. --seed is the first seed"
        " (default: 1), and each run is the one that simulate gives with its seed.",
    )
    add_option = parser.add_argument
    add_option("scenario", metavar="SCENARIO", help="a name or a YAML file; simulate --list describes the names")
    add_option("--sweep", action="append", default=[], metavar="NAME=A,B,...", help="values to try; may be repeated")
    add_option("--seeds", type=int, default=20, metavar="N", help="runs for each setting (default: 20)")
    add_option("--within", type=float, default=0.1, metavar="METRES", help="a good run's tolerance (default: 0.1)")
    add_option(
        "--robot",
        nargs="+",
        action="extend",
        default=[],
        type=expand_user_path,
        metavar="FILE",
        help="VEX robot files, whose sensor placements are compared",
    )
    add_option("--jobs", type=int, metavar="N", help="processes (default: one for each core)")
    add_option("--map", help="a map_server YAML file, a world file, or the name of a built-in world")
    add_option("--duration", metavar="SECONDS", help="of simulated time")
    add_run_options(parser)


def run_command(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from mcl_py.evaluation.experiment import TrialSummary, expand_sweeps, find_ineffective_sweeps, run_trials

    require_positive(args, "seeds", "within", "jobs")
    sweeps = _parse_sweeps(args.sweep)
    parameter_names = list(sweeps)
    defaults_by_robot = _load_defaults(args)
    if args.robot:
        sweeps = {ROBOT: list(defaults_by_robot), **sweeps}
    settings = expand_sweeps(sweeps, args.seeds)
    scenarios = [_create_scenario(args, defaults_by_robot[setting.get(ROBOT, "")], setting) for setting in settings]
    unused_names = warn_of_unused_params(args, scenarios, swept_names=parameter_names)
    seeds = range(scenarios[0].seed, scenarios[0].seed + args.seeds)
    name = Path(args.scenario).stem
    has_plot = not args.no_plot and len(settings) <= MAX_PLOTTED_SETTINGS
    with stage_results(args, f"{name}-experiment", [TABLE, RUNS] + [PLOT] * has_plot, [PLOT]) as output:
        tqdm.monitor_interval = 0  # its thread would be running when the workers fork
        run_count = len(settings) * len(seeds)
        trials = run_trials(scenarios, seeds, args.jobs, args.within)
        progress = tqdm(trials, name, run_count, leave=False, disable=None, unit=" runs")
        trial_groups = list(batched(progress, len(seeds)))
        summaries = [TrialSummary.from_trials(group, args.within) for group in trial_groups]
        summary_rows = [(*setting.values(), *summary) for setting, summary in zip(settings, summaries, strict=True)]
        trial_rows = [
            (*setting.values(), *trial)
            for setting, group in zip(settings, trial_groups, strict=True)
            for trial in group
        ]
        write_csv(output.staging_directory / TABLE, [(*sweeps, *TABLE_COLUMNS), *summary_rows])
        write_csv(output.staging_directory / RUNS, [(*sweeps, *RUNS_COLUMNS), *trial_rows])
        if has_plot:
            title = ", ".join(filter(None, [name, args.preset, *args.set]))
            _save_plot(output.staging_directory / PLOT, title, settings, trial_groups, args.within)
    for swept_name in find_ineffective_sweeps(settings, trial_groups):
        if swept_name not in unused_names:
            log.warning("%s is not used: all its values gave identical runs", swept_name)
    print(_format_summaries(settings, summaries))
    print(f"A good run ends within {100 * args.within:g} cm and has no false tracking.")
    print(f"Seeds {seeds[0]} to {seeds[-1]}; lengths are medians, except the worst. Results: {output.directory}")


def _load_defaults(args: argparse.Namespace) -> dict[str, "Scenario"]:
    """Return the scenario with each robot file's sensors, by a label for the file; without files, under ""."""
    from mcl_py.evaluation.vex_scenario import apply_robot
    from mcl_py.sim.scenario import load_scenario
    from mcl_py.sources.logs.vex_robot import read_robot

    scenario = load_scenario(args.scenario)
    has_unique_names = len({path.name for path in args.robot}) == len(args.robot)
    robots = {path.name if has_unique_names else str(path): read_robot(path) for path in args.robot}
    return {label: apply_robot(scenario, robot) for label, robot in robots.items()} or {"": scenario}


def _parse_sweeps(arguments: Sequence[str]) -> dict[str, list[str]]:
    """Return the values of each swept parameter."""
    sweeps = {}
    for argument in arguments:
        name, _, value_list = argument.partition("=")
        name = name.removesuffix(":").strip()
        values = [value.strip() for value in value_list.split(",") if value.strip()]
        if not values:
            raise ParameterError(f"--sweep {argument} has no values; write it like max_particles=10,100,1000")
        if name in ("seed", "random_seed"):
            raise ParameterError("the seed is swept already; give --seeds, and --seed for the first")
        if name == ROBOT:
            raise ParameterError("robot is not a parameter; give all the robot files after --robot")
        if name in sweeps:
            raise ParameterError(f"{name} is swept twice; give all its values in one --sweep")
        sweeps[name] = values
    return sweeps


def _create_scenario(args: argparse.Namespace, defaults: "Scenario", setting: Setting) -> "Scenario":
    """Return the scenario of one setting. A swept value overrides the option or the `--set` of the same name."""
    options = {"preset": args.preset, "map": args.map, "duration": args.duration}
    options |= {name: value for name, value in setting.items() if name in options}
    assignments = [*args.set, *(f"{name}={value}" for name, value in setting.items() if name != ROBOT)]
    setting_args = argparse.Namespace(**{**vars(args), "preset": options.pop("preset"), "set": assignments})
    return cast("Scenario", parse_params(setting_args, defaults, seed=args.seed, **options))


def _format_summaries(settings: Sequence[Setting], summaries: Sequence["TrialSummary"]) -> str:
    count_columns = "Good", "Within", "False tracking", "Consistent"
    rows = [[*settings[0], *count_columns, "Tracking", "Final error", "Spread", "RMS error", "Worst tracked"]]
    for setting, summary in zip(settings, summaries, strict=True):
        counts = summary.good_count, summary.success_count, summary.false_tracking_count, summary.consistent_count
        lengths = summary.final_error, summary.final_spread, summary.rms_error, summary.max_tracking_error
        count_cells = [f"{count} of {summary.run_count}" for count in counts]
        length_cells = [f"{100 * length:.1f} cm" for length in lengths]
        rows.append([*setting.values(), *count_cells, f"{100 * summary.tracking_share:.0f} %", *length_cells])
    return format_table(rows, str.rjust)


def _save_plot(
    path: Path, title: str, settings: Sequence[Setting], trial_groups: Sequence[Sequence["Trial"]], tolerance: float
) -> None:
    """Plot the first swept parameter on the x axis, with one series for each combination of the others."""
    import numpy as np

    from mcl_py.evaluation.plots.experiment_figure import create_sweep_figure

    axis_name = next(iter(settings[0]), "")
    series: dict[str, dict[str, Any]] = {}
    for setting, group in zip(settings, trial_groups, strict=True):
        other_values = ", ".join(f"{name}={value}" for name, value in setting.items() if name != axis_name)
        label = escape_surrogates(other_values or "median")
        tick = escape_surrogates(setting.get(axis_name, ""))
        series.setdefault(label, {})[tick] = [(each.final_error, each.final_spread, each.is_good) for each in group]
    arrays = {label: np.array(list(runs.values())) for label, runs in series.items()}
    figure = create_sweep_figure(escape_surrogates(title), axis_name, list(series[label]), arrays, tolerance)
    figure.savefig(path, dpi=100)
