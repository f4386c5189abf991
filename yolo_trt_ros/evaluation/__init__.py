"""From recordings to accuracy, speed and a report: see `pipeline.evaluate`."""
