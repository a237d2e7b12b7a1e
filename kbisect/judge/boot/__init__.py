"""A boot under QEMU: the console, the execution trace and the workload."""
