# A variant of mat_textbook for the drive at a tag's card: x is fixed, and only y is estimated.
method: plain
min_particles: 1  # unused, but it must not raise a lower max_particles
max_particles: 300
heading_source: imu
range_std: 0.035
range_std_share: 0
resample_threshold: 0.5
plain.known_x: 0.7
plain.rate: 10
plain.motion: fixed
plain.motion_std: 0.004
plain.score: gaussian
plain.cone: false
plain.weight_floor: 1.0e-12
plain.skip_turn_rate: 0.1
plain.resampler: low_variance
plain.jitter: 0.008
