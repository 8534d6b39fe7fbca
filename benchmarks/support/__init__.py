"""What the benchmark drivers share."""
