/*
 * Read whole trees of procfs and sysfs, where most files have a function of their
 * own. What they say differs between kernels, so this checks only its form.
 */
#include "check.h"

/*
 * Files of one name, and folders whose names differ only in their digits, run the
 * same code. Visiting only the first of each keeps a large kernel's walk short.
 */
static bool is_first(const char *name, int type)
{
	static u8 seen[8192];
	u32 hash = 2166136261 + type;
	u8 *byte, bit;

	for (; *name; name++)
		if (*name < '0' || *name > '9')
			hash = (hash ^ *name) * 16777619;
	byte = &seen[hash >> 3 & 8191];
	bit = 1 << (hash & 7);
	if (*byte & bit)
		return false;
	*byte |= bit;
	return true;
}

static bool is_listed(const char *name, const char *list)
{
	return find(list, format(" %s ", name));
}

/* Files that block, are huge, or hold no text. */
#define UNREAD	" kmsg kcore kallsyms kpagecount kpageflags kpagecgroup pagemap mem auxv " \
		"cmdline environ wakeup_count stat_refresh net attr "

static void read_attribute(int folder, const char *name)
{
	static char text[1024];
	struct statx *st;
	long fd, len;

	fd = sys(openat, folder, name, O_RDONLY | O_NONBLOCK);
	if (fd == -EACCES)
		return;
	st = fstat(must(name, fd));
	EXPECT(S_ISREG(st->stx_mode));

	/* A driver may refuse, as when the hardware lacks the feature. */
	len = read(fd, text, sizeof(text));
	EXPECT(len <= (long)sizeof(text) && len != -EFAULT && len != -EBADF);
	EXPECT_OK(close(fd));

	/* Only binary files know their size, or else they fill the buffer. */
	if ((st->stx_size != 0 && st->stx_size != PAGE) || len == sizeof(text))
		return;
	for (long i = 0; i < len; i++)
		if (text[i] > '~' || (text[i] < ' ' && text[i] != '\n' && text[i] != '\t'))
			fail("%s holds byte %d at %ld", name, (u8)text[i], i);
}

/* Gives the number of files read. */
static int walk(int parent, const char *name)
{
	struct dir dir = { sys(openat, parent, name, O_DIRECTORY) };
	struct dirent *entry;
	int files = 0;

	must(name, dir.fd);
	while ((entry = next_entry(&dir))) {
		if (!is_first(entry->name, entry->type) || is_listed(entry->name, UNREAD))
			continue;
		if (entry->type == DT_DIR) {
			files += walk(dir.fd, entry->name);
		} else if (entry->type == DT_REG) {
			read_attribute(dir.fd, entry->name);
			files++;
		} else {
			EXPECT_EQ(entry->type, DT_LNK);
		}
	}
	EXPECT_OK(close(dir.fd));
	return files;
}

CHECK("procfs-walk")
{
	EXPECT_GE(walk(AT_FDCWD, "/proc"), 50);
}

CHECK("sysfs-walk")
{
	EXPECT_GE(walk(AT_FDCWD, "/sys/devices"), 10);
	EXPECT_GE(walk(AT_FDCWD, "/sys/bus"), 1);
	EXPECT_GE(walk(AT_FDCWD, "/sys/kernel"), 1);
	EXPECT_GE(walk(AT_FDCWD, "/sys/module"), 1);
}
