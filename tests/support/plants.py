"""Faults for planted_cc.py, as edits to kernel source. They fit Linux 6.12, and most fit 6.1 too."""


def on_entry(function, code, before=""):
    """Runs `code` first thing in `function`. `before` goes above its definition."""
    return [[rf"^([^\n;#]*\b{function}\([^;{{]*\)\n\{{)", rf"{before}\1 {code}"]]


def append(code):
    return [[r"\Z", f"\n{code}\n"]]


NULL_STORE = "*(volatile int *)8 = 0;"
SHARED = "int planted __attribute__((weak)); "

CRASH = {"fs/pipe.c": on_entry("pipe_write", NULL_STORE)}
EARLY_HANG = {"kernel/fork.c": on_entry("set_task_stack_end_magic", 'for (;;) asm volatile("");')}
WARNING = {"fs/eventfd.c": on_entry("eventfd_write", "WARN_ON(1);")}
PAIR = {
    "fs/file.c": on_entry("dup_fd", "planted = 1;", SHARED),
    "kernel/exit.c": on_entry("do_exit", 'if (planted) panic("both are here");', SHARED),
}
# lib/idr.o is in lib/lib.a.
LINK_ERROR = {
    "lib/idr.c": on_entry("idr_alloc", "__builtin_made_up_7();", "void __builtin_made_up_7(void); ")
}
COMPILE_ERROR = {
    name: append(f"int planted = no_such_name_{number};")
    for number, name in enumerate(("lib/sort.c", "lib/bsearch.c", "lib/hexdump.c"))
}
WRONG_ANSWER = {"kernel/sys.c": [[r"(SYSCALL_DEFINE1\(umask.*?return mask)", r"\1 ^ 1"]]}

BYSTANDERS = (
    "lib/math",
    "kernel/locking",
    "lib/rbtree.c",
    "lib/xarray.c",
    "fs/stat.c",
    "mm/util.c",
)

# These need `broad`.
IN_A_MODULE = {"drivers/block/brd.c": on_entry("brd_submit_bio", NULL_STORE)}
AT_A_MODULES_START = {"lib/test_uuid.c": on_entry("test_uuid_test", "WARN_ON(1);")}
IN_TCP = {"net/ipv4/tcp.c": [[r"(info->tcpi_bytes_received = [^;]*);", r"\1 + 1;"]]}
IN_EXT2 = {"fs/ext2/ialloc.c": [[r"le16_add_cpu\(&desc->bg_free_inodes_count, 1\);", ""]]}
IN_THE_SECOND_CPU = {"kernel/cpu.c": on_entry("notify_cpu_starting", 'for (;;) asm volatile("");')}


def at_speeds(function, condition):
    """Stands for a race: a warning where `ns`, the time that an instruction takes, meets `condition`."""
    timed = 'u64 ns = ktime_get_ns(); asm volatile(".rept 4096; nop; .endr"); ns = ktime_get_ns() - ns;'
    quietly = f"local_irq_disable(); {timed} local_irq_enable(); ns = 1 << ilog2(ns / 4096);"
    return on_entry(function, f"{{ {quietly} WARN_ON({condition}); }}")


AT_ONE_SPEED = {"fs/eventfd.c": at_speeds("eventfd_write", "ns == 32")}
AT_TWO_SPEEDS = {"fs/timerfd.c": at_speeds("timerfd_read_iter", "ns >= 32")}

# Neither changes what a system call gives.
WRONG_SETTING = {"fs/aio.c": [[r"(aio_max_nr = 0x10000)", r"\1 + 1"]]}
LEAK = {"fs/eventfd.c": on_entry("eventfd_show_fdinfo", "get_file(f);")}
