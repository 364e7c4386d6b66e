"""Robot datasets: speed beside LeRobot, scale, and LeRobot's ACT policy on Feedline's batches."""
