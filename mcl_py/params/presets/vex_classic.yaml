# A typical VEX competition filter: particles of x, y and heading, from a known start.
method: plain
min_particles: 1  # unused, but it must not raise a lower max_particles
max_particles: 250
alpha1: 0.1
alpha2: 0.1
alpha3: 0.1
alpha4: 0.1
range_std: 0
range_std_share: 0.2
resample_threshold: 0
plain.rate: 50
plain.motion: linear
plain.score: quartic
plain.cone: false
plain.no_return_range: 3.0
plain.no_return_std: 0.5
plain.redraw_outside: true
plain.resampler: low_variance
plain.resample_distance: 0.0508
plain.resample_period: 2
plain.resample_min_weight: 1.0e-6
