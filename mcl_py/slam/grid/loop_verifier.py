"""Deciding which matches of the loop search become edges of the graph."""

import math
from typing import NamedTuple

from mcl_py.events import ORIGIN
from mcl_py.geometry import Gaussian, Pose
from mcl_py.maps.region import Region
from mcl_py.slam.grid.pose_graph import Edge, PoseGraph, Projection

WINDOW_STD_COUNT = 3.0
MIN_WINDOW = Region(ORIGIN, 2.0, 0.3)  # covers a wrong match in the lidar odometry
MIN_SCORE = 0.03
CONFLICT_PENALTY = 2.0  # overlap that a unit of conflict cancels
MAX_SECOND_BEST_RATIO = 0.8  # of the scores of a match at another pose and of the best one
MAX_MISMATCH_RATIO = 2.0  # the same for 1 - score, which separates the poses in a nearly symmetric room
MISMATCH_MARGIN = 0.04
MAX_CANDIDATE_COUNT = 3
SAME_POSE = Region(ORIGIN, 0.6, 0.1)

# The sum of the scores of the matches that agree confirms a loop:
CONFIRMATION_COUNT = 3
CONFIRMATION_SCORE = 0.8  # with CONFIRMATION_COUNT matches, within the graph's uncertainty
KIDNAP_CONFIRMATION_SCORE = 1.2  # with CONFIRMATION_COUNT matches, at a pose that only a kidnap explains
FULL_QUERY_CONFIRMATION_SCORE = 1.5  # with any count, anywhere, if the last query has its full length
PREDICTED_CONFIRMATION_SCORE = 0.4  # with any count, at the pose that the graph predicted


class LoopMatch(NamedTuple):
    edge: Edge
    overlap: float
    conflict: float

    @property
    def score(self) -> float:
        return self.overlap - CONFLICT_PENALTY * self.conflict


class LoopVerifier:
    """Accumulates the matches of consecutive searches.

    A match must overlap its submap more than it contradicts it, fix all three degrees of freedom and have no
    competitor. Possible kidnaps split the graph into components whose relative poses are unknown, and which may show
    the same area. So matches compete only within a component, and each component has its own candidate.
    """

    def __init__(self, graph: PoseGraph) -> None:
        self.candidates: list[list[LoopMatch]] = []  # for each unconfirmed loop, the matches that agree, oldest first
        self._graph = graph

    def add_matches(self, matches: list[LoopMatch], projection: Projection, is_query_full: bool) -> list[Edge]:
        """Return the edges that one search's `matches` confirm. Their target is the root of `projection`."""
        matches = sorted(matches, key=lambda match: -match.score)
        contenders = [match for match in matches if match.score >= MIN_SCORE and _is_comparable(match, matches[0])]
        pending = self.candidates
        self.candidates = []
        edges = []
        while contenders:
            best = contenders[0]
            around_source = self._graph.project_from(best.edge.source)
            is_separated = around_source.kidnap_nodes > 0
            connected = [match for match in matches if not is_separated[match.edge.source]]
            earlier = [match for each in pending if not is_separated[each[-1].edge.source] for match in each]
            contenders = [match for match in contenders if is_separated[match.edge.source]]
            pending = [each for each in pending if is_separated[each[-1].edge.source]]
            candidate = _extend_candidate(earlier, connected, around_source, projection)
            if candidate and candidate[-1] is best and _is_confirmed(candidate, projection, is_query_full):
                edges += [match.edge for match in candidate]
            elif candidate:
                self.candidates.append(candidate)
        self.candidates += [each[1:] for each in pending if len(each) > 1]
        del self.candidates[MAX_CANDIDATE_COUNT:]
        return edges


def compute_window(prior: Gaussian) -> Region:
    """Return the region in which a match is consistent with `prior`."""
    xx, yy, yawyaw = prior.covariance.diagonal().tolist()
    return Region(
        prior.pose,
        MIN_WINDOW.radius + WINDOW_STD_COUNT * math.sqrt(xx + yy),
        MIN_WINDOW.tolerance + WINDOW_STD_COUNT * math.sqrt(yawyaw),
    )


def _extend_candidate(
    earlier: list[LoopMatch], matches: list[LoopMatch], around_source: Projection, projection: Projection
) -> list[LoopMatch]:
    """Return the best of one search's `matches`, preceded by the `earlier` ones that agree with it, if it is unique.

    `matches` are in descending order of score, and the root of `around_source` is the source of the first.
    """
    best = matches[0]
    if best.edge.is_dead_reckoned:
        return earlier[1:]

    def agrees_with_best(edge: Edge) -> bool:
        pose = around_source.get_pose(edge.source) @ edge.measurement.pose
        return _is_near(pose, best.edge.measurement.pose @ projection.get_pose(edge.target), SAME_POSE)

    if any(_is_comparable(match, best) and not agrees_with_best(match.edge) for match in matches):
        return earlier
    agreeing = [match for match in earlier if agrees_with_best(match.edge)]
    if len(earlier) > 1 and not agreeing and not _is_comparable(best, earlier[-1]):
        return earlier[1:]  # a weak match elsewhere counts as no match
    return [*agreeing, best]


def _is_comparable(match: LoopMatch, best: LoopMatch) -> bool:
    """Return whether the score of `match` is near that of `best`, both as a ratio and as a distance from 1."""
    max_mismatch = MAX_MISMATCH_RATIO * (1 - best.score) + MISMATCH_MARGIN
    return match.score > MAX_SECOND_BEST_RATIO * best.score and 1 - match.score < max_mismatch


def _is_confirmed(candidate: list[LoopMatch], projection: Projection, is_query_full: bool) -> bool:
    edge = candidate[-1].edge
    score = sum(match.score for match in candidate)
    prior = projection.get_root_in(edge.source)
    if _is_near(prior.pose, edge.measurement.pose, SAME_POSE):
        return score >= PREDICTED_CONFIRMATION_SCORE
    if is_query_full and score >= FULL_QUERY_CONFIRMATION_SCORE:
        return True
    is_in_window = _is_near(prior.pose, edge.measurement.pose, compute_window(prior))
    min_score = CONFIRMATION_SCORE if is_in_window else KIDNAP_CONFIRMATION_SCORE
    return score >= min_score and len(candidate) >= CONFIRMATION_COUNT


def _is_near(pose: Pose, other: Pose, extent: Region) -> bool:
    """Return whether two poses differ by less than the radius and the tolerance of `extent`."""
    difference = pose.to(other)
    return difference.length < extent.radius and abs(difference.yaw) < extent.tolerance
