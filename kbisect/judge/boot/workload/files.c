/* File contents, attributes and descriptors. */
#include <asm/stat.h>
#include <linux/close_range.h>
#include <linux/falloc.h>
#include <linux/memfd.h>
#include <linux/xattr.h>

#include "check.h"

#define UTIME_OMIT	((1 << 30) - 2)

void check_io(void)
{
	char *buf = map(4, PROT_RW, MAP_ANON, -1), a[3] = "", b[8] = "";
	struct iovec out[] = { { "AB", 2 }, { "", 0 }, { "CD", 2 } }, in[] = { { a, 2 }, { b, 7 } };
	int fd = create("file", "0123456789"), left;
	long len = 2 * PAGE + 100;

	EXPECT_EQ(sys(lseek, fd, -3, SEEK_END), 7);
	EXPECT_EQ(sys(lseek, fd, -2, SEEK_CUR), 5);
	EXPECT_EQ(sys(lseek, fd, -6, SEEK_CUR), -EINVAL);
	EXPECT_EQ(sys(writev, fd, out, 3), 4);
	EXPECT_EQ(sys(pwritev, fd, out, 1, 1), 2);
	EXPECT_EQ(sys(pwritev2, fd, out + 2, 1, 0, 0, RWF_APPEND), 2);
	EXPECT_EQ(sys(preadv, fd, in, 2, 0), 9);
	EXPECT_STR(a, "0A");
	EXPECT_STR(b, "B34ABCD");
	EXPECT_OK(ioctl(fd, FIONREAD, &left));
	EXPECT_EQ(left, 3);
	EXPECT_EQ(sys(preadv2, fd, in, 1, 3), 2);
	EXPECT_STR(a, "34");
	EXPECT_EQ(sys(readv, fd, in, 2), 3);
	EXPECT_STR(a, "9C");
	EXPECT_OK(put(MUST(open("file", O_WRONLY | O_APPEND)), "!"));
	EXPECT_STR(read_file("file"), "0AB34ABCD9CD!");
	EXPECT_EQ(read(fd, NULL, 1), -EFAULT);
	EXPECT_EQ(write(fd, NULL, 1), -EFAULT);

	/* What truncation cuts off must come back as zeros. */
	fill(buf, len, 3);
	EXPECT_EQ(write(MUST(open("file", O_WRONLY | O_TRUNC)), buf, len), len);
	EXPECT_EQ(fstat(fd)->stx_size, len);
	EXPECT_OK(sys(ftruncate, fd, PAGE + 5));
	EXPECT_OK(sys(truncate, "file", 3 * PAGE));
	EXPECT_OK(sys(fsync, fd));
	EXPECT_OK(sys(lseek, fd, 0, SEEK_SET));
	EXPECT_EQ(read(fd, buf + 1, 4 * PAGE - 1), 3 * PAGE);
	EXPECT(filled(buf + 1, PAGE + 5, 3));
	EXPECT(zeroed(buf + 1 + PAGE + 5, 2 * PAGE - 5));
	EXPECT_OK(read(fd, buf, 1));
	EXPECT_EQ(sys(ftruncate, fd, -1), -EINVAL);

	/* A page that nothing has read or written yet. */
	EXPECT_OK(sys(ftruncate, fd, 4 * PAGE));
	buf = map(4, PROT_RW, MAP_SHARED, fd);
	EXPECT(filled(buf, 100, 3));
	buf[3 * PAGE] += 'm';
	EXPECT_OK(sys(msync, buf, 4 * PAGE, MS_SYNC));
	EXPECT_EQ(sys(sendfile, create("copy", ""), fd, NULL, 2), 2);
	EXPECT_STR(read_file("copy"), "m");
	EXPECT_OK(unlink("file"));
}

CHECK_IN_FOLDER("tmpfs-io")
{
	check_io();
}

/* Unlike tmpfs, ramfs goes through the generic page cache code. */
CHECK_IN_FOLDER("ramfs-io")
{
	enter_new_mount("ramfs", NULL);
	check_io();
}

CHECK_IN_FOLDER("file-holes")
{
	int fd = create("file", "");
	char *buf = map(3, PROT_RW, MAP_ANON, -1);

	fill(buf, 3 * PAGE, 4);
	EXPECT_EQ(sys(lseek, fd, 100 * PAGE, SEEK_SET), 100 * PAGE);
	EXPECT_EQ(write(fd, buf, 3 * PAGE), 3 * PAGE);
	EXPECT_EQ(fstat(fd)->stx_blocks, 3 * PAGE >> 9);
	EXPECT_EQ(sys(lseek, fd, 0, SEEK_DATA), 100 * PAGE);
	EXPECT_OK(sys(fallocate, fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
		      ARG64(101 * PAGE - 10), ARG64(PAGE + 10)));
	EXPECT_EQ(fstat(fd)->stx_blocks, 2 * PAGE >> 9);
	EXPECT_EQ(read(fd, buf, 3 * PAGE), 3 * PAGE);
	EXPECT(filled(buf, PAGE - 10, 4));
	EXPECT(zeroed(buf + PAGE - 10, PAGE + 10));
	EXPECT_EQ(sys(lseek, fd, 100 * PAGE, SEEK_HOLE), 101 * PAGE);
	EXPECT_EQ(sys(lseek, fd, 103 * PAGE, SEEK_DATA), -ENXIO);
	EXPECT_OK(sys(fallocate, fd, 0, ARG64(103 * PAGE), ARG64(2 * PAGE)));
	EXPECT_EQ(fstat(fd)->stx_size, 105 * PAGE);
	EXPECT_EQ(fstat(fd)->stx_blocks, 4 * PAGE >> 9);
	EXPECT_EQ(sys(fallocate, fd, FALLOC_FL_COLLAPSE_RANGE, ARG64(0), ARG64(PAGE)), -EOPNOTSUPP);
	EXPECT_EQ(ioctl(fd, FICLONE, fd), -EOPNOTSUPP);
}

CHECK_IN_FOLDER("file-stat")
{
	timespec times[2] = { { 1000, 1 }, { 2000, 2 } }, before;
	struct statx *st;
	struct stat old;
	int fd;

	EXPECT_OK(sys(clock_gettime, CLOCK_REALTIME_COARSE, &before));
	EXPECT_EQ(sys(umask, 027), 022);
	fd = create("file", "12345");
	EXPECT_OK(sys(utimensat, AT_FDCWD, "file", times));
	times[0].tv_nsec = UTIME_OMIT;
	times[1].tv_sec = 3000;
	EXPECT_OK(sys(utimensat, fd, NULL, times));
	st = stat("file");
	EXPECT_EQ(st->stx_mask & STATX_BASIC_STATS, STATX_BASIC_STATS);
	EXPECT_EQ(st->stx_mode, S_IFREG | 0640);
	EXPECT(st->stx_size == 5 && st->stx_nlink == 1 && st->stx_blksize == PAGE);
	EXPECT(st->stx_atime.tv_sec == 1000 && st->stx_atime.tv_nsec == 1);
	EXPECT(st->stx_mtime.tv_sec == 3000 && st->stx_mtime.tv_nsec == 2);
	EXPECT(st->stx_ctime.tv_sec >= before.tv_sec);

	memset(&old, 0xff, sizeof(old));
	EXPECT_OK(sys(fstat, fd, &old));
	EXPECT(old.st_ino == st->stx_ino && old.st_mode == st->stx_mode);
	EXPECT(old.st_size == 5 && old.st_nlink == 1 && old.st_blocks == st->stx_blocks);
	EXPECT(old.st_atime == 1000 && old.st_mtime == 3000 && old.st_mtime_nsec == 2);
	EXPECT(!old.st_uid && !old.st_gid && !old.st_rdev);

	EXPECT_STR(read_text(fd), "12345");
	EXPECT(fstat(fd)->stx_atime.tv_nsec != 1 && fstat(fd)->stx_mtime.tv_nsec == 2);
	EXPECT_OK(put(fd, "6"));
	EXPECT(fstat(fd)->stx_mtime.tv_nsec != 2);
	times[0].tv_nsec = SEC;
	EXPECT_EQ(sys(utimensat, fd, NULL, times), -EINVAL);
}

CHECK_IN_FOLDER("descriptors")
{
	int fd = create("file", "abcdef"), copy = MUST(sys(dup, fd)), on = 1;

	EXPECT_EQ(fd, 3);
	EXPECT_EQ(copy, 4);
	EXPECT_EQ(sys(lseek, copy, 2, SEEK_SET), 2);
	/* Far enough to make the table grow. */
	EXPECT_EQ(sys(fcntl, fd, F_DUPFD_CLOEXEC, 700), 700);
	EXPECT_EQ(sys(fcntl, 700, F_GETFD), FD_CLOEXEC);
	EXPECT_OK(sys(fcntl, 700, F_SETFD, 0));
	EXPECT_OK(sys(fcntl, 700, F_GETFD));
	EXPECT_OK(ioctl(copy, FIOCLEX, 0));
	EXPECT_EQ(sys(fcntl, copy, F_GETFD), FD_CLOEXEC);
	EXPECT_OK(sys(fcntl, fd, F_SETFL, O_APPEND));
	EXPECT_OK(ioctl(fd, FIONBIO, &on));
	EXPECT_EQ(sys(fcntl, 700, F_GETFL), O_RDWR | O_APPEND | O_NONBLOCK | O_LARGEFILE);
	EXPECT_EQ(field(read_fdinfo(700), "pos:"), 2);
	EXPECT_EQ(field(read_fdinfo(700), "ino:"), fstat(fd)->stx_ino);
	EXPECT_STR(read_link("/proc/self/fd/700"), "/tmp/descriptors/file");
	EXPECT_STR(read_file("/proc/self/fd/700"), "abcdef");
	EXPECT_EQ(count_entries("/proc/self/fd"), 7);
	EXPECT_EQ(count_entries("/proc/self/fdinfo"), 7);
	EXPECT_EQ(wait_for(SPAWN(EXPECT_STR(read_text(700), "cdef"))), EXITED(0));
	EXPECT_STR(read_text(fd), "");

	EXPECT_EQ(sys(dup3, fd, fd, 0), -EINVAL);
	EXPECT_OK(sys(close_range, fd, fd, CLOSE_RANGE_CLOEXEC));
	EXPECT_EQ(sys(fcntl, fd, F_GETFD), FD_CLOEXEC);
	EXPECT_OK(sys(close_range, copy, ~0U, 0));
	EXPECT_EQ(close(700), -EBADF);
	EXPECT_EQ(open("file", O_PATH), copy);
	EXPECT_EQ(read(copy, &on, 1), -EBADF);
	EXPECT_EQ(ioctl(fd, TCGETS, NULL), -ENOTTY);
}

CHECK_IN_FOLDER("xattrs")
{
	int fd = create("file", ""), flags = FS_IMMUTABLE_FL;
	char buf[64] = "";

	EXPECT_OK(sys(setxattr, "file", "trusted.a", "one", 4, XATTR_CREATE));
	EXPECT_EQ(sys(lsetxattr, "file", "trusted.a", "two", 4, XATTR_CREATE), -EEXIST);
	EXPECT_EQ(sys(fsetxattr, fd, "trusted.b", "two", 4, XATTR_REPLACE), -ENODATA);
	EXPECT_OK(sys(fsetxattr, fd, "trusted.b", "two", 4));
	EXPECT_OK(sys(fsetxattr, fd, "trusted.b", "three", 6, XATTR_REPLACE));
	EXPECT_EQ(sys(getxattr, "file", "trusted.a", buf, sizeof(buf)), 4);
	EXPECT_STR(buf, "one");
	EXPECT_EQ(sys(fgetxattr, fd, "trusted.b", buf, sizeof(buf)), 6);
	EXPECT_STR(buf, "three");
	EXPECT_EQ(sys(lgetxattr, "file", "trusted.b", buf, 5), -ERANGE);
	EXPECT_EQ(sys(llistxattr, "file", NULL, 0), 20);
	EXPECT_OK(sys(removexattr, "file", "trusted.a"));
	EXPECT_EQ(sys(lremovexattr, "file", "trusted.a"), -ENODATA);
	EXPECT_EQ(sys(listxattr, "file", buf, sizeof(buf)), 10);
	EXPECT_STR(buf, "trusted.b");
	EXPECT_OK(sys(fremovexattr, fd, "trusted.b"));
	EXPECT_OK(sys(flistxattr, fd, buf, sizeof(buf)));
	EXPECT_EQ(sys(fsetxattr, fd, "unknown.a", "", 0), -EOPNOTSUPP);
	EXPECT_EQ(sys(fsetxattr, fd, "security.capability", "bad", 3), -EINVAL);

	EXPECT_OK(ioctl(fd, FS_IOC_SETFLAGS, &flags));
	flags = 0;
	EXPECT_OK(ioctl(fd, FS_IOC_GETFLAGS, &flags));
	EXPECT_EQ(flags, FS_IMMUTABLE_FL);
	EXPECT_EQ(unlink("file"), -EPERM);
}

CHECK("memfd-seals")
{
	int fd = MUST(sys(memfd_create, "name", MFD_ALLOW_SEALING));
	char *shared;

	EXPECT_STR(read_link(format("/proc/self/fd/%d", fd)), "/memfd:name (deleted)");
	EXPECT_OK(put(fd, "sealed"));
	EXPECT_OK(sys(fcntl, fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK));
	EXPECT_EQ(put(fd, "more"), -EPERM);
	EXPECT_EQ(sys(ftruncate, fd, 1), -EPERM);
	shared = map(1, PROT_RW, MAP_SHARED, fd);
	EXPECT_STR(shared, "sealed");
	EXPECT_EQ(sys(fcntl, fd, F_ADD_SEALS, F_SEAL_WRITE), -EBUSY);
	EXPECT_OK(sys(munmap, shared, PAGE));
	EXPECT_OK(sys(fcntl, fd, F_ADD_SEALS, F_SEAL_WRITE));
	EXPECT_EQ(sys(fcntl, fd, F_GET_SEALS), F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_WRITE);
	EXPECT_EQ(sys(mmap, NULL, PAGE, PROT_RW, MAP_SHARED, fd), -EPERM);
}
