/* Block devices, and ext2 on one. */
#include <asm/statfs.h>
#include <linux/aio_abi.h>
#include <linux/fiemap.h>
#include <linux/loop.h>
#include <linux/magic.h>
#include <linux/mount.h>

#include "check.h"

#define LOOP		"/dev/loop-control"

/* One group of blocks of 1 KiB. The superblock is block 1, and the group's description block 2. */
#define BLOCKS		2048
#define INODES		64
#define INODE_SIZE	256
#define RESERVED_INODES	10
#define ROOT_INODE	2
enum { BLOCK_MAP = 3, INODE_MAP, INODE_TABLE, ROOT_BLOCK = INODE_TABLE + INODES * INODE_SIZE / 1024 };
#define FREE_BLOCKS	(BLOCKS - ROOT_BLOCK - 1)

static void set_bits(void *map, int from, int to)
{
	for (; from < to; from++)
		((u8 *)map)[from >> 3] |= 1 << (from & 7);
}

/* The fields are those of fs/ext2/ext2.h, counted in words. */
static void make_ext2(int fd)
{
	u32 (*disk)[256] = (void *)map(8, PROT_RW, MAP_ANON, -1);
	const u32 super[] = {
		INODES, BLOCKS, 0, FREE_BLOCKS, INODES - RESERVED_INODES, 1, 0, 0, 8192, 8192, INODES,
		[13] = 100 << 16, EXT2_SUPER_MAGIC | 1 << 16 /* clean */, 3 /* panic on errors */,
		[19] = 1 /* revision */, 0, RESERVED_INODES + 1, INODE_SIZE,
		8 /* has xattrs */, 2 /* folders hold types */, 2 /* large files */,
	};
	const u32 group[] = { BLOCK_MAP, INODE_MAP, INODE_TABLE, FREE_BLOCKS | (INODES - RESERVED_INODES) << 16, 1 };
	const u32 root[] = { S_IFDIR | 0755, 1024, [6] = 2 << 16 /* links */, 2 /* sectors */, [10] = ROOT_BLOCK };
	const u32 entries[] = { ROOT_INODE, 12 | 0x201 << 16, '.', ROOT_INODE, 1012 | 0x202 << 16, '.' * 0x101 };
	long size = (ROOT_BLOCK + 1) * 1024;

	memcpy(disk[1], super, sizeof(super));
	memcpy(disk[2], group, sizeof(group));
	set_bits(disk[BLOCK_MAP], 0, ROOT_BLOCK);
	set_bits(disk[BLOCK_MAP], BLOCKS - 1, 8192);
	set_bits(disk[INODE_MAP], 0, RESERVED_INODES);
	set_bits(disk[INODE_MAP], INODES, 8192);
	memcpy(disk[INODE_TABLE] + INODE_SIZE / 4, root, sizeof(root));
	memcpy(disk[ROOT_BLOCK], entries, sizeof(entries));
	EXPECT_EQ(write(fd, disk, size), size);
	EXPECT_OK(sys(fsync, fd));
}

static char loop_path[24];

/* Over the file "disk". It comes loose when its last user has gone. */
static int attach_loop(void)
{
	struct loop_config config = { create("disk", ""), .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_PARTSCAN };
	int number = MUST(ioctl(MUST(open(LOOP, O_RDWR)), LOOP_CTL_GET_FREE, 0)), fd;

	memcpy(loop_path, format("/dev/loop%d", number), sizeof(loop_path));
	fd = MUST(open(loop_path, O_RDWR));
	EXPECT_OK(sys(ftruncate, config.fd, BLOCKS * 1024));
	EXPECT_OK(ioctl(fd, LOOP_CONFIGURE, &config));
	return fd;
}

static long read_at(int fd, void *buf, long size, long offset)
{
	return sys(preadv, fd, &((struct iovec){ buf, size }), 1, offset);
}

static long write_at(int fd, void *buf, long size, long offset)
{
	return sys(pwritev, fd, &((struct iovec){ buf, size }), 1, offset);
}

static void check_disk(const char *path)
{
	int cached = MUST(open(path, O_RDWR)), direct = MUST(open(path, O_RDWR | O_DIRECT)), sector;
	char *buf = map(8, PROT_RW, MAP_ANON, -1);
	struct iocb block = { .aio_fildes = direct, .aio_buf = (unsigned long)buf, .aio_nbytes = 1024 };
	u64 size, range[2] = { 4096, 4096 };
	aio_context_t context = 0;
	struct io_event event;

	EXPECT_OK(ioctl(cached, BLKGETSIZE64, &size));
	EXPECT_OK(ioctl(cached, BLKSSZGET, &sector));
	EXPECT(sector == 512 && sys(lseek, cached, 0, SEEK_END) == size);
	EXPECT_EQ(put(cached, "x"), -ENOSPC);
	fill(buf, 20000, 6);
	EXPECT_EQ(write_at(cached, buf, 20000, 0), 20000);
	EXPECT_OK(sys(fdatasync, cached));
	EXPECT_EQ(read_at(direct, memset(buf, 0, 20000), 20480, 0), 20480);
	EXPECT(filled(buf, 20000, 6) && zeroed(buf + 20000, 480));
	EXPECT_EQ(read_at(direct, buf, 100, 0), -EINVAL);

	fill(buf, 1024, 7);
	EXPECT_EQ(write_at(direct, buf, 1024, 0), 1024);
	EXPECT_OK(ioctl(cached, BLKZEROOUT, range));
	EXPECT_OK(ioctl(cached, BLKFLSBUF, 0));
	EXPECT_EQ(read_at(cached, memset(buf, 1, 8192), 8192, 0), 8192);
	EXPECT(filled(buf, 1024, 7) && zeroed(buf + 4096, 4096));
	EXPECT(filled(map(1, PROT_READ, MAP_SHARED, cached), 1024, 7));

	memset(buf, 0, 1024);
	EXPECT_OK(sys(io_setup, 1, &context));
	EXPECT_EQ(sys(io_submit, context, 1, &(struct iocb *){ &block }), 1);
	EXPECT_EQ(sys(io_pgetevents, context, 1, 1, &event), 1);
	EXPECT(event.res == 1024 && filled(buf, 1024, 7));
	EXPECT_HAS(read_file("/proc/diskstats"), format(" %s ", path + 5));
	EXPECT_EQ(atol(read_file(format("/sys/block/%s/size", path + 5))), size >> 9);
}

CHECK_WITH("loop-device", LOOP)
{
	const u32 partition[] = { 0, 0x83, 8, 64 };
	int fd = attach_loop(), control = MUST(open(LOOP, O_RDWR));
	u64 range[2] = { 0, 65536 };
	struct loop_info64 info;
	char sector[512] = "";

	EXPECT_OK(ioctl(fd, LOOP_GET_STATUS64, &info));
	EXPECT_EQ(info.lo_inode, stat("disk")->stx_ino);
	EXPECT_STR(read_file(format("/sys/block/%s/loop/backing_file", loop_path + 5)),
		   "/tmp/loop-device/disk\n");
	check_disk(loop_path);
	EXPECT_OK(ioctl(fd, BLKDISCARD, range));
	EXPECT_EQ(stat("disk")->stx_blocks, 0);

	memcpy(sector + 446, partition, sizeof(partition));
	memcpy(sector + 510, "\x55\xaa", 2);
	EXPECT_EQ(write_at(fd, sector, 512, 0), 512);
	EXPECT_EQ(write_at(fd, "inside", 7, 8 * 512), 7);
	EXPECT_OK(sys(fsync, fd));
	EXPECT_OK(ioctl(fd, BLKRRPART, 0));
	EXPECT_HAS(read_file("/proc/partitions"), format(" 32 %sp1\n", loop_path + 5));
	EXPECT_STR(read_text(MUST(open(format("%sp1", loop_path), O_RDONLY))), "inside");

	EXPECT_EQ(ioctl(control, LOOP_CTL_ADD, 77), 77);
	EXPECT_OK(write_file("/sys/block/loop77/queue/read_ahead_kb", "64"));
	EXPECT_STR(read_file("/sys/block/loop77/queue/read_ahead_kb"), "64\n");
	EXPECT_OK(ioctl(control, LOOP_CTL_REMOVE, 77));
	EXPECT_EQ(access("/sys/block/loop77", 0), -ENOENT);
}

EXERCISE("brd")
{
	check_disk("/dev/ram0");
}

/* Direct, indirect, and twice and three times indirect. */
static const long offsets[] = { 0, 20 << 10, 300 << 10, 70 << 20 };

static void write_files(void)
{
	char *buf = map(16, PROT_RW, MAP_ANON, -1);
	int fd = create("sparse", "");

	check_io();
	EXPECT_OK(unlink("copy"));
	for (int i = 0; i < ARRAY_SIZE(offsets); i++) {
		fill(buf, 9000, i);
		EXPECT_EQ(write_at(fd, buf, 9000, offsets[i]), 9000);
	}
	EXPECT_OK(sys(fsetxattr, fd, "user.a", "one", 4));
	EXPECT_OK(sys(fsetxattr, fd, "trusted.b", "two", 4));
	EXPECT_OK(sys(fchown, fd, 70000, 5));
	fill(buf, 8192, 9);
	EXPECT_EQ(write(MUST(open("direct", O_RDWR | O_CREAT | O_DIRECT | O_SYNC)), buf, 8192), 8192);
	EXPECT_OK(mkdir("a") | mkdir("a/b"));
	EXPECT_OK(rename("direct", "a/b/direct", 0) | rename("a/b", "b", 0));
	EXPECT_OK(symlink("b/direct", "short"));
	memset(buf, '/', 80);
	memcpy(buf + 80, "tmp/ext2/m/short", 17);
	EXPECT_OK(symlink(buf, "long"));
	EXPECT_OK(sys(mknodat, AT_FDCWD, "zero", S_IFCHR | 0600, 0x105));
	EXPECT_OK(sys(syncfs, fd));
	EXPECT_OK(ioctl(fd, FIFREEZE, 0));
	EXPECT_OK(ioctl(fd, FITHAW, 0));
	check_listing(30);
}

static void read_and_remove_files(void)
{
	struct fiemap extents = { .fm_length = FIEMAP_MAX_OFFSET };
	char *buf = map(16, PROT_RW, MAP_ANON, -1);
	int fd = MUST(open("sparse", O_RDWR));

	EXPECT(fstat(fd)->stx_uid == 70000 && fstat(fd)->stx_size == (70 << 20) + 9000);
	for (int i = 0; i < ARRAY_SIZE(offsets); i++) {
		EXPECT_GE(read_at(fd, buf, 10000, offsets[i]), 9000);
		EXPECT(filled(buf, 9000, i) && zeroed(buf + 9000, 1000));
	}
	EXPECT_OK(ioctl(fd, FS_IOC_FIEMAP, &extents));
	EXPECT_GE(extents.fm_mapped_extents, ARRAY_SIZE(offsets));
	EXPECT_EQ(sys(fgetxattr, fd, "user.a", buf, 4), 4);
	EXPECT_STR(buf, "one");
	EXPECT_EQ(sys(flistxattr, fd, buf, 100), sizeof("user.a") + sizeof("trusted.b"));
	EXPECT_OK(sys(ftruncate, fd, 301 << 10));
	EXPECT_OK(write_file("/proc/sys/vm/drop_caches", "3"));
	EXPECT(filled(map(1, PROT_READ, MAP_PRIVATE, MUST(open("long", O_RDONLY))), 4096, 9));
	EXPECT_EQ(read(MUST(open("short", O_RDONLY | O_DIRECT)), buf, 8192), 8192);
	EXPECT(filled(buf, 8192, 9));
	EXPECT_EQ(stat("zero")->stx_rdev_minor, 5);
	EXPECT(stat(".")->stx_nlink == 4 && count_entries(".") == 6);
	EXPECT_OK(unlink("sparse") | unlink("b/direct") | unlink("short") | unlink("long") | unlink("zero"));
	EXPECT_OK(rmdir("a") | rmdir("b"));
}

CHECK_WITH("ext2", LOOP)
{
	void (*const steps[])(void) = { write_files, read_and_remove_files };
	struct statfs fs;
	int fd;

	/* A file system may refuse a device that is open for writing. */
	fd = attach_loop();
	make_ext2(fd);
	MUST(open(loop_path, O_RDONLY));
	EXPECT_OK(close(fd));
	EXPECT_OK(sys(unshare, CLONE_NEWNS));
	EXPECT_OK(mkdir("m"));
	/* Mounted anew for each step, so that all it finds has come from the disk. */
	for (int i = 0; i < ARRAY_SIZE(steps); i++) {
		EXPECT_OK(sys(mount, loop_path, "m", "ext2", 0, "user_xattr"));
		EXPECT_EQ(wait_for(SPAWN(EXPECT_OK(sys(chdir, "m")); steps[i]())), EXITED(0));
		sys(sync);
		EXPECT_OK(sys(umount2, "m"));
	}
	EXPECT_OK(sys(mount, loop_path, "m", "ext2"));
	EXPECT_OK(sys(mount, NULL, "m", NULL, MS_REMOUNT | MS_RDONLY));
	EXPECT_HAS(read_file("/proc/mounts"), "/tmp/ext2/m ext2 ro,");
	EXPECT_OK(sys(statfs, "m", &fs));
	EXPECT_EQ(fs.f_bfree, FREE_BLOCKS);
	EXPECT_EQ(fs.f_ffree, INODES - RESERVED_INODES);
}
