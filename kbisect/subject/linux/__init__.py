"""Linux: its source, config, baseline, units and links."""
