/* Mounts, by the old calls and the new. */
#include <asm/statfs.h>
#include <linux/magic.h>
#include <linux/mount.h>

#include "check.h"

#define MNT_DETACH	2

static long change(const char *path, unsigned long flags)
{
	return sys(mount, NULL, path, NULL, flags);
}

CHECK_IN_FOLDER("mount-options")
{
	char *buf = map(5, PROT_RW, MAP_ANON, -1);
	struct statfs fs;
	int fd;

	EXPECT_OK(mkdir("m"));
	EXPECT_EQ(sys(mount, "none", "m", "nofs"), -ENODEV);
	EXPECT_OK(sys(mount, "my fs", "m", "tmpfs", MS_NODEV | MS_NOATIME,
		      format("size=%ldk,nr_inodes=3,mode=750,uid=3,gid=4", 4 * PAGE >> 10)));
	EXPECT_HAS(read_file("/proc/mounts"),
		   format("my\\040fs /tmp/mount-options/m tmpfs rw,nodev,noatime,size=%ldk,"
			  "nr_inodes=3,mode=750,uid=3,gid=4", 4 * PAGE >> 10));
	EXPECT_HAS(read_file("/proc/self/mountstats"), "/m with fstype tmpfs\n");
	EXPECT_EQ(stat("m")->stx_uid, 3);

	fd = create("m/file", "");
	EXPECT_OK(sys(mknodat, AT_FDCWD, "m/null", S_IFCHR | 0666, 0x103));
	EXPECT_EQ(open("m/null", O_RDONLY), -EACCES);
	EXPECT_EQ(mkdir("m/third"), -ENOSPC);
	EXPECT_EQ(link("m/file", "out"), -EXDEV);
	EXPECT_EQ(write(fd, buf, PAGE), PAGE);
	EXPECT_OK(sys(fstatfs, fd, &fs));
	EXPECT(fs.f_type == TMPFS_MAGIC && fs.f_bsize == PAGE && fs.f_namelen == 255);
	EXPECT(fs.f_blocks == 4 && fs.f_bfree == 3 && fs.f_files == 3 && fs.f_ffree == 0);
	EXPECT_EQ(write(fd, buf, 5 * PAGE), 3 * PAGE);
	EXPECT_EQ(write(fd, buf, 1), -ENOSPC);

	EXPECT_EQ(change("m", MS_REMOUNT | MS_RDONLY), -EBUSY);
	EXPECT_EQ(sys(umount2, "m"), -EBUSY);
	EXPECT_EQ(rmdir("m"), -EBUSY);
	EXPECT_OK(close(fd));
	EXPECT_OK(change("m", MS_REMOUNT | MS_RDONLY));
	EXPECT_EQ(unlink("m/file"), -EROFS);
	EXPECT_OK(sys(umount2, "m"));
	EXPECT_EQ(sys(umount2, "m"), -EINVAL);
	EXPECT_EQ(count_entries("m"), 0);
}

CHECK_IN_FOLDER("mount-types")
{
	static const struct {
		const char *type, *options, *file;
		long magic;
	} types[] = {
		{ "proc", "hidepid=2", "m/1/status", PROC_SUPER_MAGIC },
		{ "sysfs", "", "m/kernel", SYSFS_MAGIC },
		{ "devpts", "mode=620,ptmxmode=666", "m/ptmx", DEVPTS_SUPER_MAGIC },
	};
	struct statfs fs;

	EXPECT_OK(mkdir("m"));
	for (int i = 0; i < ARRAY_SIZE(types); i++) {
		EXPECT_OK(sys(mount, "none", "m", types[i].type, 0, types[i].options));
		EXPECT_OK(sys(statfs, types[i].file, &fs));
		EXPECT_EQ(fs.f_type, types[i].magic);
		EXPECT_OK(sys(umount2, "m"));
	}
	EXPECT_HAS(read_file("/proc/filesystems"), "nodev\tramfs\n");
}

CHECK_IN_FOLDER("mount-propagation")
{
	const char *info;

	enter_new_mount("tmpfs", NULL);
	EXPECT_OK(mkdir("a"));
	EXPECT_OK(mkdir("peer"));
	EXPECT_OK(mkdir("slave"));
	EXPECT_OK(mkdir("moved"));
	EXPECT_OK(sys(mount, "none", "a", "tmpfs"));
	EXPECT_OK(mkdir("a/sub"));
	EXPECT_OK(change("a", MS_SHARED));
	EXPECT_OK(sys(mount, "a", "peer", NULL, MS_BIND));
	EXPECT_OK(sys(mount, "a", "slave", NULL, MS_BIND | MS_REC));
	EXPECT_OK(change("slave", MS_SLAVE));
	info = read_file("/proc/self/mountinfo");
	EXPECT_EQ(field(info, "/peer rw,relatime shared:"),
		  field(info, "/slave rw,relatime master:"));

	/* Mounts go to peers and slaves, and never back from a slave. */
	EXPECT_OK(sys(mount, "none", "a/sub", "ramfs"));
	EXPECT_OK(close(create("a/sub/file", "seen")));
	EXPECT_STR(read_file("peer/sub/file"), "seen");
	EXPECT_STR(read_file("slave/sub/../sub/file"), "seen");
	EXPECT_OK(sys(umount2, "peer/sub"));
	EXPECT_EQ(count_entries("slave/sub"), 0);
	EXPECT_OK(sys(mount, "none", "slave/sub", "ramfs"));
	create("slave/sub/file", "hidden");
	EXPECT_EQ(count_entries("a/sub"), 0);

	EXPECT_OK(sys(mount, "slave", "moved", NULL, MS_MOVE));
	EXPECT_STR(read_file("moved/sub/file"), "hidden");
	EXPECT_EQ(count_entries("slave"), 0);
	EXPECT_OK(change("moved", MS_UNBINDABLE));
	EXPECT_EQ(sys(mount, "moved", "slave", NULL, MS_BIND), -EINVAL);

	/* The initramfs cannot be pivoted away from, so leave it first. */
	EXPECT_OK(sys(chroot, "."));
	EXPECT_OK(mkdir("moved/old"));
	EXPECT_OK(sys(pivot_root, "moved", "moved/old"));
	EXPECT_STR(read_file("/sub/file"), "hidden");
	EXPECT_EQ(count_entries("/old"), 4);
	EXPECT_OK(sys(umount2, "/old", MNT_DETACH));
	EXPECT_EQ(count_entries("/old"), 0);
}

CHECK_IN_FOLDER("mount-api")
{
	struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };
	int context = MUST(sys(fsopen, "tmpfs")), root, tree;

	EXPECT_OK(sys(unshare, CLONE_NEWNS));
	EXPECT_OK(sys(fsconfig, context, FSCONFIG_SET_STRING, "mode", "701"));
	EXPECT_EQ(sys(fsconfig, context, FSCONFIG_SET_STRING, "mode", "9"), -EINVAL);
	EXPECT_HAS(read_text(context), "e tmpfs: Bad value for 'mode'");
	EXPECT_OK(sys(fsconfig, context, FSCONFIG_CMD_CREATE));
	root = MUST(sys(fsmount, context, 0, MOUNT_ATTR_NOEXEC));
	EXPECT_EQ(fstat(root)->stx_mode, S_IFDIR | 0701);
	EXPECT_OK(mkdir("m"));
	EXPECT_OK(sys(move_mount, root, "", AT_FDCWD, "m", MOVE_MOUNT_F_EMPTY_PATH));
	EXPECT_OK(mkdir("m/sub"));

	tree = MUST(sys(open_tree, AT_FDCWD, "m", OPEN_TREE_CLONE | AT_RECURSIVE));
	EXPECT_OK(sys(mount_setattr, tree, "", AT_EMPTY_PATH, &read_only, sizeof(read_only)));
	EXPECT_EQ(sys(mkdirat, tree, "sub/x"), -EROFS);
	EXPECT_OK(sys(mkdirat, root, "sub/x"));

	context = MUST(sys(fspick, AT_FDCWD, "m"));
	EXPECT_OK(sys(fsconfig, context, FSCONFIG_SET_FLAG, "ro"));
	EXPECT_OK(sys(fsconfig, context, FSCONFIG_CMD_RECONFIGURE));
	EXPECT_EQ(mkdir("m/y"), -EROFS);
}
