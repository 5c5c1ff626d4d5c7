version: 1
description: No initial pose, and the robot is kidnapped after 25 s
duration: 50
kidnap_times: [25]
