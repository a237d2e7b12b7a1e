/* Names: folders, links, renames and path walks. */
#include <linux/inotify.h>
#include <linux/openat2.h>

#include "check.h"

static void check_names(void)
{
	int fd = create("a", "A");

	EXPECT_EQ(open("a", O_CREAT | O_EXCL), -EEXIST);
	EXPECT_OK(link("a", "b"));
	EXPECT_EQ(stat("b")->stx_nlink, 2);
	EXPECT_OK(mkdir("dir"));
	EXPECT_OK(mkdir("dir/sub"));
	EXPECT_EQ(stat("dir")->stx_nlink, 3);
	EXPECT_EQ(mkdir("dir"), -EEXIST);
	EXPECT_EQ(link("dir", "alias"), -EPERM);
	EXPECT_EQ(rmdir("dir"), -ENOTEMPTY);
	EXPECT_EQ(rmdir("a"), -ENOTDIR);
	EXPECT_EQ(unlink("dir"), -EISDIR);

	EXPECT_OK(close(create("dir/c", "C")));
	EXPECT_EQ(rename("a", "dir/c", RENAME_NOREPLACE), -EEXIST);
	EXPECT_EQ(rename("dir", "dir/sub/in", 0), -EINVAL);
	EXPECT_EQ(rename("a", "dir/sub", 0), -EISDIR);
	EXPECT_OK(rename("a", "dir/c", RENAME_EXCHANGE));
	EXPECT_STR(read_file("a"), "C");
	EXPECT_STR(read_file("dir/c"), "A");
	EXPECT_OK(rename("a", "b", 0));
	EXPECT_EQ(access("a", 0), -ENOENT);
	EXPECT_STR(read_file("b"), "C");
	EXPECT_EQ(fstat(fd)->stx_nlink, 1);
	EXPECT_OK(rename("dir/sub", "a name that is too long to be kept inside its dentry", 0));
	EXPECT_EQ(stat("dir")->stx_nlink, 2);
	EXPECT_EQ(stat(".")->stx_nlink, 4);
	EXPECT_OK(rmdir("a name that is too long to be kept inside its dentry"));

	EXPECT_OK(symlink("dir/c", "link"));
	EXPECT_STR(read_link("link"), "dir/c");
	EXPECT_STR(read_file("link"), "A");
	EXPECT_EQ(stat("link")->stx_size, 5);
	EXPECT_OK(unlink("dir/c"));
	EXPECT_EQ(open("link", O_RDONLY), -ENOENT);
	EXPECT_EQ(fstat(fd)->stx_nlink, 0);
	EXPECT_STR(read_text(fd), "A");

	fd = MUST(open("dir", O_TMPFILE | O_RDWR));
	EXPECT_OK(put(fd, "T"));
	EXPECT_EQ(count_entries("dir"), 0);
	EXPECT_OK(sys(linkat, fd, "", AT_FDCWD, "dir/c", AT_EMPTY_PATH));
	EXPECT_STR(read_file("link"), "T");
	EXPECT_EQ(count_entries("."), 3);
}

void check_listing(int files)
{
	struct dir dir;
	struct dirent *entry;
	u64 ino, seen = 0;

	EXPECT_OK(mkdir("many"));
	EXPECT_OK(sys(chdir, "many"));
	ino = fstat(create("0", ""))->stx_ino;
	for (int i = 1; i < files; i++)
		EXPECT_OK(link("0", format("%d", i)));

	dir = (struct dir){ MUST(open(".", O_DIRECTORY)) };
	while ((entry = next_entry(&dir))) {
		EXPECT(entry->type == DT_REG && entry->ino == ino);
		seen += 1ULL << atol(entry->name);
	}
	EXPECT(seen == (1ULL << files) - 1);

	EXPECT_OK(sys(lseek, dir.fd, 0, SEEK_SET));
	while ((entry = next_entry(&dir)))
		EXPECT_OK(unlink(entry->name));
	EXPECT_OK(rmdir("../many"));
	EXPECT_EQ(mkdir("too late"), -ENOENT);
}

CHECK_IN_FOLDER("tmpfs-names")
{
	check_names();
	/* Enough to split a node of the folder's index. */
	check_listing(18);
}

CHECK_IN_FOLDER("ramfs-names")
{
	enter_new_mount("ramfs", "mode=711");
	EXPECT_EQ(stat(".")->stx_mode, S_IFDIR | 0711);
	check_names();
	check_listing(3);
}

static long resolve(const char *path, u64 rules)
{
	struct open_how how = { .resolve = rules };

	return sys(openat2, AT_FDCWD, path, &how, sizeof(how));
}

CHECK_IN_FOLDER("path-walk")
{
	char name[300] = "", cwd[32];

	EXPECT_OK(mkdir("dir"));
	create("dir/file", "found");
	EXPECT_STR(read_file("/../tmp//path-walk/./dir/../dir/file"), "found");
	EXPECT_EQ(open("dir/file/", O_RDONLY), -ENOTDIR);
	EXPECT_EQ(open("dir", O_WRONLY), -EISDIR);
	EXPECT_EQ(read(MUST(open("dir", O_RDONLY)), cwd, 1), -EISDIR);
	EXPECT_EQ(open("", O_RDONLY), -ENOENT);
	EXPECT_EQ(open(NULL, O_RDONLY), -EFAULT);
	EXPECT_EQ(mkdir(memset(name, 'n', 256)), -ENAMETOOLONG);

	/* A long target lives in a page, and nested links outgrow the walk's own stack. */
	memcpy(name + 200, "dir", 4);
	memset(name, '/', 200);
	name[0] = '.';
	EXPECT_OK(symlink(name, "1"));
	EXPECT_OK(symlink("1/.", "2"));
	EXPECT_OK(symlink("2/.", "3"));
	EXPECT_OK(symlink("/tmp/path-walk/3/file", "4"));
	EXPECT_STR(read_link("1"), name);
	EXPECT_STR(read_file("4"), "found");
	EXPECT_EQ(open("4", O_NOFOLLOW), -ELOOP);
	EXPECT_OK(symlink("loop", "loop"));
	EXPECT_EQ(open("loop", O_RDONLY), -ELOOP);

	EXPECT_EQ(resolve("3/file", RESOLVE_NO_SYMLINKS), -ELOOP);
	EXPECT_EQ(resolve("4", RESOLVE_BENEATH), -EXDEV);
	EXPECT_EQ(resolve("/proc", RESOLVE_NO_XDEV), -EXDEV);
	EXPECT_STR(read_text(MUST(resolve("/dir/file", RESOLVE_IN_ROOT))), "found");

	EXPECT_OK(sys(fchdir, MUST(open("3", O_PATH))));
	EXPECT_EQ(sys(getcwd, cwd, sizeof(cwd)), sizeof("/tmp/path-walk/dir"));
	EXPECT_STR(cwd, "/tmp/path-walk/dir");
	EXPECT_EQ(sys(getcwd, cwd, 4), -ERANGE);
	EXPECT_STR(read_link("/proc/self/cwd"), "/tmp/path-walk/dir");
	EXPECT_OK(sys(chroot, "."));
	EXPECT_STR(read_file("/../file"), "found");
}

CHECK_IN_FOLDER("file-handles")
{
	struct { u32 size, type, bytes[8]; } handle = { sizeof(handle.bytes) };
	int any = create("file", "by handle"), mount;

	EXPECT_OK(sys(name_to_handle_at, AT_FDCWD, "file", &handle, &mount));
	EXPECT_EQ(mount, field(read_fdinfo(any), "mnt_id:"));
	EXPECT_STR(read_text(MUST(sys(open_by_handle_at, any, &handle, O_RDONLY))), "by handle");
	handle.bytes[0]++;
	EXPECT_EQ(sys(open_by_handle_at, any, &handle, O_RDONLY), -ESTALE);
}

/* Gives the event's cookie. Names are padded to the size of an event. */
static u32 expect_event(int fd, int watch, u32 mask, const char *name)
{
	struct inotify_event event[2] = {};
	long size = sizeof(event[0]) * (*name ? 2 : 1);

	EXPECT_EQ(read(fd, event, size), size);
	EXPECT_EQ(event->wd, watch);
	EXPECT_EQ(event->mask, mask);
	EXPECT_STR((char *)&event[1], name);
	return event->cookie;
}

CHECK_IN_FOLDER("inotify")
{
	int fd = MUST(sys(inotify_init1, IN_NONBLOCK)), folder, file, queued;
	u32 cookie;

	folder = MUST(sys(inotify_add_watch, fd, ".", IN_CREATE));
	EXPECT_EQ(sys(inotify_add_watch, fd, ".", IN_MASK_ADD | IN_MODIFY | IN_MOVE), folder);
	EXPECT_HAS(read_fdinfo(fd), " mask:1c2 ");
	EXPECT_OK(close(create("a", "text")));
	file = MUST(sys(inotify_add_watch, fd, "a", IN_DELETE_SELF));
	EXPECT_OK(rename("a", "b", 0));
	EXPECT_OK(unlink("b"));
	EXPECT_OK(sys(inotify_rm_watch, fd, folder));
	EXPECT_OK(ioctl(fd, FIONREAD, &queued));
	EXPECT_EQ(queued, 11 * sizeof(struct inotify_event));

	expect_event(fd, folder, IN_CREATE, "a");
	expect_event(fd, folder, IN_MODIFY, "a");
	cookie = expect_event(fd, folder, IN_MOVED_FROM, "a");
	EXPECT_EQ(expect_event(fd, folder, IN_MOVED_TO, "b"), cookie);
	expect_event(fd, file, IN_DELETE_SELF, "");
	expect_event(fd, file, IN_IGNORED, "");
	expect_event(fd, folder, IN_IGNORED, "");
	EXPECT_EQ(read(fd, &queued, sizeof(queued)), -EAGAIN);
}
