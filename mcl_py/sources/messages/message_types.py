"""Names of the message types that are read, in ROS 2's spelling."""

SCAN = "sensor_msgs/msg/LaserScan"
MULTI_ECHO_SCAN = "sensor_msgs/msg/MultiEchoLaserScan"
POINT_CLOUD = "sensor_msgs/msg/PointCloud2"
LIDAR_TYPES = (SCAN, MULTI_ECHO_SCAN, POINT_CLOUD)  # in order of preference
CLOCK = "rosgraph_msgs/msg/Clock"
RANGE = "sensor_msgs/msg/Range"
IMU = "sensor_msgs/msg/Imu"
ODOMETRY = "nav_msgs/msg/Odometry"
OCCUPANCY_GRID = "nav_msgs/msg/OccupancyGrid"
MARKERS = "visualization_msgs/msg/MarkerArray"
POSE = "geometry_msgs/msg/PoseWithCovarianceStamped"
POSE_STAMPED = "geometry_msgs/msg/PoseStamped"
TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
