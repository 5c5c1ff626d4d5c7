"""Random-particle recovery, as in augmented MCL (Probabilistic Robotics, table 8.3)."""

MIN_NORMAL_RATIO = 0.8  # of the fast to the slow average; the likelihood varies this much without a kidnap
WARM_UP_UPDATE_COUNT = 20  # while a new particle set converges, its likelihood is below the long-term level


class RandomParticleRecovery:
    """Compares a short-term and a long-term average of the measurement likelihood, w_fast and w_slow."""

    def __init__(self) -> None:
        self._reset_averages()

    def _reset_averages(self) -> None:
        self._fast_average = 0.0
        self._slow_average = 0.0
        self._update_count = 0

    def update_averages(self, mean_likelihood: float, alpha_fast: float, alpha_slow: float) -> None:
        """Apply w ← w + alpha (`mean_likelihood` - w) to both averages. An alpha of 0 disables recovery.

        `mean_likelihood` is per measurement and not normalized: normalized weights always average 1/N.
        """
        if alpha_fast <= 0 or alpha_slow <= 0:
            self._reset_averages()
            return
        self._update_count += 1
        self._fast_average += max(alpha_fast, 1 / self._update_count) * (mean_likelihood - self._fast_average)
        self._slow_average += alpha_slow * (mean_likelihood - self._slow_average)
        if self._update_count <= WARM_UP_UPDATE_COUNT:
            self._slow_average = max(self._slow_average, self._fast_average)

    @property
    def random_fraction(self) -> float:
        """The fraction of particles to draw at random: 1 - w_fast / w_slow, or 0 while that ratio is normal."""
        if self._fast_average < MIN_NORMAL_RATIO * self._slow_average:
            return 1 - self._fast_average / self._slow_average
        return 0.0
