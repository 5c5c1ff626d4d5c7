# A classroom filter for the mat: particles of x and y, with the heading from the gyro.
method: plain
min_particles: 1  # unused, but it must not raise a lower max_particles
max_particles: 300
heading_source: imu
range_std: 0.05
range_std_share: 0
resample_threshold: 1
plain.rate: 5
plain.motion: fixed
plain.motion_std: 0.01
plain.score: gaussian
plain.cone: false
plain.weight_floor: 1.0e-9
plain.skip_turn_rate: 0.1
plain.resampler: multinomial
