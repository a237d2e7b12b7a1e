/* Once the checks and their files are gone, so must be all that the kernel made for them. */
#include "check.h"

#define MNT_DETACH	2
#define DROP_CACHES	"/proc/sys/vm/drop_caches"
#define STAT_REFRESH	"/proc/sys/vm/stat_refresh"
#define PATIENCE	50

static const struct counter {
	const char *path, *label;
	bool is_rough_on_smp;	/* it leaves out each CPU's share, which can be dozens */
} counters[] = {
	{ "/proc/sys/fs/file-nr", "", true },
	{ "/proc/sys/fs/inode-nr", "" },
	{ "/proc/sys/fs/dentry-state", "" },
	{ "/proc/sys/fs/aio-nr", "" },
	{ "/proc/sys/kernel/pty/nr", "" },
	{ "/proc/meminfo", "Shmem:" },
	{ "/proc/meminfo", "Mlocked:" },
	{ "/proc/meminfo", "Unevictable:" },
};

static long before[ARRAY_SIZE(counters)];

/* /init itself runs this, so nothing here may fail. */
static void count(long *values)
{
	bool is_smp = !access(STAT_REFRESH, 0);
	char text[2048];

	write_file(DROP_CACHES, "3");
	write_file(STAT_REFRESH, "1");
	for (int i = 0; i < ARRAY_SIZE(counters); i++) {
		int fd = open(counters[i].path, O_RDONLY);
		const char *value;

		read(fd, memset(text, 0, sizeof(text)), sizeof(text) - 1);
		close(fd);
		value = *counters[i].label ? find(text, counters[i].label) : text;
		values[i] = value && !(is_smp && counters[i].is_rough_on_smp) ? atol(value) : 0;
	}
}

/* Each emptying of the caches spares a few entries, and not always as many. */
void count_objects(void)
{
	long values[ARRAY_SIZE(counters)];

	write_file(DROP_CACHES, "4");	/* from now on, without a word in the log */
	for (int round = 0; round < 3; round++) {
		count(values);
		for (int i = 0; i < ARRAY_SIZE(counters); i++)
			before[i] = values[i] > before[i] ? values[i] : before[i];
	}
}

void check_leftovers(void)
{
	timespec moment = { 0, 100 * MSEC };
	long after[ARRAY_SIZE(counters)];
	int i;

	EXPECT_OK(sys(umount2, "/tmp", MNT_DETACH));
	EXPECT_OK(sys(mount, "tmpfs", "/tmp", "tmpfs"));
	/* Much is freed only after a grace period, or by a worker. */
	for (int tries = 0; tries < PATIENCE; tries++) {
		count(after);
		for (i = 0; i < ARRAY_SIZE(counters) && after[i] <= before[i]; i++)
			;
		if (i == ARRAY_SIZE(counters))
			return;
		say("waiting for the kernel to tidy up");
		sys(clock_nanosleep, CLOCK_MONOTONIC, 0, &moment);
	}
	fail("%s%s rose from %ld to %ld", counters[i].label, counters[i].path, before[i], after[i]);
}
