/*
 * What /sys, /proc and /dev show of the way that the kernel has set itself up.
 *
 * /expected has a record for each path: the path, then lines that its description
 * must have, then an empty line. While the host is still learning those, the file
 * is empty, and we describe every path instead:
 *
 *	kbisect: at PATH
 *	kbisect: has LINE
 *
 * The host drops what varies between boots. Leave out here what could vary unseen:
 * statistics, and whatever follows from the size or the speed of the kernel's code.
 */
#include "check.h"

static const char *const roots[] = {
	"/dev", "/proc/consoles", "/proc/devices", "/proc/filesystems", "/proc/ioports", "/proc/irq",
	"/proc/misc", "/proc/sys", "/proc/sysvipc", "/proc/tty", "/sys/bus", "/sys/class",
	"/sys/devices", "/sys/kernel/irq", "/sys/module",
};

/* Parts of paths. */
static const char *const left_out[] = { "/net/", "/power", "/cpuidle", "/dev/pts/", "/holders", "/sections" };
static const char *const readable[] = {
	"/proc/", "/parameters/", "/sys/kernel/irq/", "/tty/ttyS0/", "/tty/ttyAMA0/", "/topology/", "/uevent",
};
static const char *const restless[] = {
	"/aio-nr", "/file-nr", "/inode-nr", "/nr", "-state", "/random/", "_last_pid", "/perf_", "_count",
	"/stat_refresh", "/tty/driver/", "/spurious", "effective_affinity", "/quota/", "/tainted",
};

#define HAS_ANY(path, parts)	has_any(path, parts, ARRAY_SIZE(parts))

static bool has_any(const char *path, const char *const *parts, int count)
{
	while (count--)
		if (find(path, parts[count]))
			return true;
	return false;
}

static bool is_steady(const char *path)
{
	return HAS_ANY(path, readable) && !HAS_ANY(path, restless);
}

static char description[2048];

/* Gives the path's mode. The description starts with a newline, and each line ends with one. */
static int describe(const char *path)
{
	char *end = description + sizeof(description) - 2, *at;
	struct statx st = {};
	long got = 0, fd;

	sys(statx, AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, &st);
	at = format("\nmode %lx, owner %d:%d, device %d:%d, %d links\n", (long)st.stx_mode, st.stx_uid,
		    st.stx_gid, st.stx_rdev_major, st.stx_rdev_minor, st.stx_nlink);
	at = (char *)memcpy(description, at, strlen(at)) + strlen(at);
	if (S_ISLNK(st.stx_mode)) {
		got = sys(readlinkat, AT_FDCWD, path, at, end - at);
	} else if (S_ISREG(st.stx_mode)) {
		fd = open(path, O_RDONLY);
		got = read(fd, at, end - at);
		close(fd);
	}
	for (; got > 0; got--, at++)
		if (*at != '\n' && (*at <= ' ' || *at > '~'))
			*at = '_';
	memcpy(at, "\n", 2);
	return st.stx_mode;
}

/* Cuts off the line at *@rest. */
static char *take_line(char **rest)
{
	char *line = *rest;

	while (**rest != '\n')
		++*rest;
	*(*rest)++ = '\0';
	return line;
}

static void describe_tree(const char *path)
{
	struct dirent *entry;
	struct dir dir = {};
	char child[256];
	int mode;

	if (HAS_ANY(path, left_out) || access(path, 0) || (S_ISREG(stat(path)->stx_mode) && !is_steady(path)))
		return;
	mode = describe(path);
	say(format("at %s", path));
	for (char *rest = description, *line; *rest;)
		if (*(line = take_line(&rest)) && strlen(line) < 200)
			say(format("has %s", line));
	if (!S_ISDIR(mode))
		return;
	dir.fd = must(path, open(path, O_DIRECTORY));
	while ((entry = next_entry(&dir)))
		describe_tree(memcpy(child, format("%s/%s", path, entry->name), sizeof(child)));
	close(dir.fd);
}

void check_state(void)
{
	int fd = MUST(open("/expected", O_RDONLY));
	long size = fstat(fd)->stx_size;
	char *rest = size ? map(size / 4096 + 1, PROT_RW, MAP_PRIVATE, fd) : NULL, *end = rest + size;

	for (int i = 0; !size && i < ARRAY_SIZE(roots); i++)
		describe_tree(roots[i]);
	for (int paths = 1; rest < end; paths++) {
		const char *path = take_line(&rest), *line;

		/* The longest silence of the baseline sets how long a hang is waited for. */
		if (!(paths & 255))
			say(format("compared %d paths", paths));
		if (!describe(path))
			fail("%s is missing", path);
		while (*(line = take_line(&rest)))
			if (!find(description, format("\n%s\n", line)))
				fail("%s lacks \"%s\"; it has%s", path, line, description);
	}
}
