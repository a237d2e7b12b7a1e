"""The guest: QEMU, its console, its execution trace and the workload."""
