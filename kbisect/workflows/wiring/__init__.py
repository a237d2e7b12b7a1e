"""The one place that turns settings into parts. Nothing below `workflows` sees a setting."""
