"""What profilers cost whole programs: `tools/bench programs`."""
