"""Builds Linux as a subject: gets its source, configures it, builds the baseline and links mixes."""
