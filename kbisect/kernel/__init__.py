"""The kernel: its source, config, baseline, units and links."""
