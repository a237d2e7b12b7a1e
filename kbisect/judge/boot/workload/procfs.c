/* What procfs says, where we can know the answer; and sysctls. */
#include <linux/auxvec.h>

#include "check.h"

CHECK("proc-self")
{
	static char target[8] = "before";
	int self = sys(getpid), fd;
	const char *text;
	long pages;

	EXPECT_EQ(atol(read_link("/proc/self")), self);
	pages = atol(read_file("/proc/self/statm"));
	text = read_file("/proc/self/stat");
	EXPECT_HAS(text, format("%d (init) R 1 ", self));
	EXPECT_EQ(column(text, 20), 1);
	EXPECT_EQ(column(text, 23), pages * PAGE);
	EXPECT(column(text, 26) <= (long)column && (long)column < column(text, 27));
	EXPECT_EQ(column(text, 28), argv - 1);
	EXPECT_EQ(column(text, 38), SIGCHLD);
	text = read_file("/proc/self/status");
	EXPECT_HAS(text, "Name:\tinit\nUmask:\t0022\nState:\tR (running)\n");
	EXPECT(field(text, "Tgid:") == self && field(text, "PPid:") == 1);
	EXPECT_EQ(field(text, "Threads:"), 1);
	EXPECT_HAS(read_file("/proc/2/status"), "Name:\tkthreadd\n");
	EXPECT_STR(read_file("/proc/self/cmdline"), argv[0]);
	EXPECT_STR(read_file("/proc/self/environ"), environ[0]);
	EXPECT_STR(read_link("/proc/self/root"), "/");
	EXPECT_HAS(EXPECT_HAS(read_file("/proc/self/maps"), " /init\n"), " [stack]\n");

	for (const long *aux = (long *)read_file("/proc/self/auxv"); aux[0]; aux += 2)
		EXPECT_EQ(aux[1], getauxval(aux[0]));

	fd = MUST(open("/proc/self/mem", O_RDWR));
	EXPECT_EQ(read(fd, target, 1), -EIO);
	EXPECT_EQ(sys(lseek, fd, target + 2, SEEK_SET), target + 2);
	EXPECT_OK(put(fd, "hi"));
	EXPECT_EQ(read(fd, target, 2), 2);
	EXPECT_STR(target, "rehire");

	EXPECT_OK(write_file("/proc/self/oom_score_adj", "1000\n"));
	EXPECT_STR(read_file("/proc/self/oom_adj"), "15\n");
	EXPECT_GE(atol(read_file("/proc/self/oom_score")), 1000);
	EXPECT_OK(write_file("/proc/self/oom_score_adj", "-1000"));
	EXPECT_STR(read_file("/proc/self/oom_score_adj"), "-1000\n");
	EXPECT_EQ(write_file("/proc/self/oom_score_adj", "1001"), -EINVAL);
	EXPECT_EQ(chmod("/proc/self/stat", 0777), -EPERM);
	EXPECT_EQ(open("/proc/4194305", O_RDONLY), -ENOENT);
}

CHECK("proc-system")
{
	const char *text = read_file("/proc/meminfo");
	long total = field(text, "MemTotal:");
	s64 before = now(CLOCK_BOOTTIME);
	char piece[8] = "";
	int fd;

	EXPECT(field(text, "MemFree:") > 0 && field(text, "MemFree:") < total);
	EXPECT(field(text, "MemAvailable:") > 0 && field(text, "MemAvailable:") < total);
	EXPECT(field(text, "Shmem:") > 0 && field(text, "Slab:") < total);
	EXPECT_GE(field(read_file("/proc/vmstat"), "nr_free_pages"), 1);
	EXPECT_HAS(read_file("/proc/buddyinfo"), "Node 0, zone ");
	EXPECT_HAS(read_file("/proc/iomem"), " : System RAM\n");

	text = read_file("/proc/stat");
	EXPECT_GE(field(text, "\nctxt"), 2);
	EXPECT_GE(field(text, "\nprocesses"), 3);
	EXPECT_GE(field(text, "\nprocs_running"), 1);
	EXPECT_GE(field(text, "\nsoftirq"), 1);
	total = atol(read_file("/proc/uptime"));
	EXPECT(before < (total + 1) * SEC && total * SEC <= now(CLOCK_BOOTTIME));
	EXPECT_GE(field(read_file("/proc/loadavg"), "/"), 3);
	EXPECT_HAS(read_file("/proc/cpuinfo"), "processor\t: 0\n");
	EXPECT_HAS(read_file("/proc/interrupts"), " CPU0 ");
	EXPECT_HAS(read_file("/proc/softirqs"), "\n       TIMER: ");
	EXPECT_HAS(read_file("/proc/cmdline"), "console=");
	EXPECT_HAS(read_file("/proc/consoles"), " -W- (EC");
	EXPECT_HAS(read_file("/proc/tty/ldiscs"), "n_tty       0\n");
	EXPECT_HAS(read_file("/proc/tty/drivers"), "/dev/pts      136 0-1048575 pty:slave\n");
	EXPECT_HAS(read_file("/proc/devices"), "Character devices:\n  1 mem\n");

	/* A seek makes seq_file render the text again, up to that point. */
	fd = MUST(open("/proc/devices", O_RDONLY));
	EXPECT_EQ(sys(lseek, fd, 21, SEEK_SET), 21);
	EXPECT_EQ(read(fd, piece, 2) + read(fd, piece + 2, 3), 5);
	EXPECT_STR(piece, "1 mem");
}

CHECK("sysctl")
{
	/* One for each kind of handler. */
	static const struct {
		const char *path, *good, *bad;
	} knobs[] = {
		{ "kernel/pid_max", "30000\n", "5" },
		{ "kernel/printk_ratelimit", "9\n", "x" },
		{ "kernel/sched_rr_timeslice_ms", "50\n", "x" },
		{ "fs/file-max", "12345\n", "-1" },
		{ "fs/lease-break-time", "-7\n", "99999999999" },
		{ "fs/pipe-max-size", "2097152\n", "-1" },
		{ "vm/overcommit_memory", "1\n", "3" },
		{ "vm/mmap_min_addr", "8192\n", "x" },
	};
	char old[80];

	EXPECT_OK(sys(chdir, "/proc/sys"));
	for (int i = 0; i < ARRAY_SIZE(knobs); i++) {
		const char *path = knobs[i].path;

		memcpy(old, read_file(path), sizeof(old));
		expect_eq(path, write_file(path, knobs[i].good), 0);
		expect_eq(path, write_file(path, knobs[i].bad), -EINVAL);
		expect_str(path, read_file(path), knobs[i].good);
		expect_eq(path, write_file(path, old), 0);
	}
	EXPECT_EQ(count_entries("kernel/random"), 6);
	EXPECT_STR(read_file("kernel/ostype"), "Linux\n");
	EXPECT_EQ(write_file("kernel/ostype", "Other"), -EACCES);
	EXPECT_EQ(chmod("kernel/ostype", 0777), -EPERM);
}
