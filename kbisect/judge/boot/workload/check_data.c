/* Steps that many checks share: files, folders and memory. */
#include "check.h"

static char text[32768];

/* One read, so that it also suits pipes and terminals. */
char *read_text(int fd)
{
	text[MUST(read(fd, text, sizeof(text) - 1))] = '\0';
	return text;
}

char *read_file(const char *path)
{
	int fd = must(path, open(path, O_RDONLY));
	long len = 0, got;

	while ((got = must(path, read(fd, text + len, sizeof(text) - 1 - len))))
		len += got;
	text[len] = '\0';
	EXPECT_OK(close(fd));
	return text;
}

char *read_link(const char *path)
{
	text[must(path, sys(readlinkat, AT_FDCWD, path, text, sizeof(text) - 1))] = '\0';
	return text;
}

char *read_fdinfo(int fd)
{
	return read_file(format("/proc/self/fdinfo/%d", fd));
}

/* Gives 0 if all of @s was written, or else -errno. */
long put(int fd, const char *s)
{
	long done = write(fd, s, strlen(s));

	if (done < 0)
		return done;
	EXPECT_EQ(done, strlen(s));
	return 0;
}

long write_file(const char *path, const char *s)
{
	long fd = open(path, O_WRONLY), err;

	if (fd < 0)
		return fd;
	err = put(fd, s);
	EXPECT_OK(close(fd));
	return err;
}

/* Gives the new file, open for reading and writing at its start. */
int create(const char *path, const char *s)
{
	int fd = must(path, open(path, O_RDWR | O_CREAT | O_EXCL));

	EXPECT_OK(put(fd, s));
	EXPECT_OK(sys(lseek, fd, 0, SEEK_SET));
	return fd;
}

static struct statx *stat_at(int fd, const char *path, int flags)
{
	static struct statx st;

	memset(&st, 0xff, sizeof(st));
	must(*path ? path : "fstat", sys(statx, fd, path, flags, STATX_BASIC_STATS, &st));
	return &st;
}

/* Does not follow a symbolic link. */
struct statx *stat(const char *path)
{
	return stat_at(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW);
}

struct statx *fstat(int fd)
{
	return stat_at(fd, "", AT_EMPTY_PATH);
}

/* The number after @label. */
long field(const char *s, const char *label)
{
	return atol(expect_has("the text", s, label));
}

/* Counted from 1, as proc(5) does. */
long column(const char *s, int number)
{
	while (--number)
		s = EXPECT_HAS(s, " ");
	return atol(s);
}

/* The namespace takes the mount with it when the check ends. */
void enter_new_mount(const char *type, const char *options)
{
	EXPECT_OK(sys(unshare, CLONE_NEWNS));
	EXPECT_OK(mkdir("mount"));
	EXPECT_OK(sys(mount, "none", "mount", type, 0, options));
	EXPECT_OK(sys(chdir, "mount"));
}

/* Skips "." and "..", and gives NULL at the end. */
struct dirent *next_entry(struct dir *dir)
{
	struct dirent *entry;

	do {
		if (dir->at == dir->len) {
			dir->at = 0;
			dir->len = MUST(sys(getdents64, dir->fd, dir->buf, sizeof(dir->buf)));
			if (!dir->len)
				return NULL;
		}
		entry = (struct dirent *)(dir->buf + dir->at);
		/* 19 bytes of header, the name and its NUL, rounded up. */
		EXPECT_EQ(entry->size, (strlen(entry->name) + 27) & ~7);
		dir->at += entry->size;
	} while (streq(entry->name, ".") || streq(entry->name, ".."));
	return entry;
}

int count_entries(const char *path)
{
	struct dir dir = { must(path, open(path, O_DIRECTORY)) };
	int count = 0;

	while (next_entry(&dir))
		count++;
	EXPECT_OK(close(dir.fd));
	return count;
}

char *map(long pages, int prot, int flags, int fd)
{
	return (char *)MUST(sys(mmap, NULL, pages * PAGE, prot, flags, fd));
}

/* A pattern that does not repeat from page to page. */
static u8 next_byte(u32 *seed)
{
	*seed = *seed * 1664525 + 1013904223;
	return *seed >> 24;
}

void fill(void *buf, long len, u32 seed)
{
	for (u8 *p = buf; len--; p++)
		*p = next_byte(&seed);
}

bool filled(const void *buf, long len, u32 seed)
{
	for (const u8 *p = buf; len--; p++)
		if (*p != next_byte(&seed))
			return false;
	return true;
}

bool zeroed(const void *buf, long len)
{
	for (const u8 *p = buf; len--; p++)
		if (*p)
			return false;
	return true;
}
