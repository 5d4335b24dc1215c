"""From scans, or the simulator, to the frames that engines receive."""
