"""Any C project that builds with $CC, as a Subject."""
