"""What connects a stream of events to an estimator: ordering, odometry, map changes and saved poses."""
