/* Namespaces. */
#include <linux/nsfs.h>

#include "check.h"

/* Unshare one namespace, and give a descriptor for the one we left. */
static int leave(const char *name, int type)
{
	char *path = format("/proc/self/ns/%s", name);
	int old = must(path, open(path, O_RDONLY));
	long ino = fstat(old)->stx_ino;

	EXPECT_EQ(ioctl(old, NS_GET_NSTYPE, 0), type);
	EXPECT_STR(read_link(path), format("%s:[%lu]", name, ino));
	EXPECT_OK(sys(unshare, type));
	EXPECT(!streq(read_link(path), format("%s:[%lu]", name, ino)));
	return old;
}

CHECK_IN_FOLDER("mount-namespace")
{
	int old = leave("mnt", CLONE_NEWNS);

	create("/tmp/mount-namespace/file", "outside");
	EXPECT_OK(sys(mount, "none", "/tmp", "ramfs"));
	EXPECT_EQ(count_entries("/tmp"), 0);
	EXPECT(!find(read_file("/proc/1/mounts"), "/tmp ramfs"));
	EXPECT_STR(read_file("/proc/1/root/tmp/mount-namespace/file"), "outside");
	EXPECT_EQ(sys(setns, old, CLONE_NEWUTS), -EINVAL);
	EXPECT_OK(sys(setns, old, CLONE_NEWNS));
	EXPECT_STR(read_file("/tmp/mount-namespace/file"), "outside");
	EXPECT_GE(count_entries("/proc/self/ns"), 1);
}

CHECK("uts-ipc-namespace")
{
	int uts, ipc;

	EXPECT_OK(sys(sethostname, "outer", 5));
	MUST(sys(msgget, 99, 01600));
	uts = leave("uts", CLONE_NEWUTS);
	ipc = leave("ipc", CLONE_NEWIPC);
	EXPECT_STR(read_file("/proc/sys/kernel/hostname"), "outer\n");
	EXPECT_OK(write_file("/proc/sys/kernel/hostname", "inner\n"));
	EXPECT_STR(read_file("/proc/sys/kernel/hostname"), "inner\n");
	EXPECT_EQ(sys(msgget, 99, 0), -ENOENT);

	EXPECT_OK(sys(setns, uts, 0));
	EXPECT_STR(read_file("/proc/sys/kernel/hostname"), "outer\n");
	EXPECT_OK(sys(setns, MUST(sys(pidfd_open, 1)), CLONE_NEWIPC));
	EXPECT_OK(sys(setns, ipc, 0));
	EXPECT_OK(sys(msgctl, MUST(sys(msgget, 99, 0)), 0));
}

static void be_init(void)
{
	EXPECT_EQ(sys(getpid), 1);
	EXPECT_EQ(sys(getppid), 0);
	EXPECT_EQ(SPAWN(pause_forever()), 2);
	EXPECT_OK(sys(kill, 1, SIGTERM));
	enter_new_mount("proc", "subset=pid");
	EXPECT_STR(read_link("self"), "1");
	/* 1, 2, self and thread-self. */
	EXPECT_EQ(count_entries("."), 4);
	exit(3);
}

CHECK_IN_FOLDER("pid-namespace")
{
	int own = MUST(open("/proc/self/ns/pid", O_RDONLY)), pid, parent;

	EXPECT_OK(sys(unshare, CLONE_NEWPID));
	pid = SPAWN(be_init());
	parent = MUST(ioctl(MUST(open("/proc/self/ns/pid_for_children", 0)), NS_GET_PARENT, 0));
	EXPECT_EQ(fstat(parent)->stx_ino - fstat(own)->stx_ino, 0);
	EXPECT_EQ(wait_for(pid), EXITED(3));
	EXPECT_EQ(fork(), -ENOMEM);
	EXPECT_OK(sys(setns, own, CLONE_NEWPID));
	EXPECT_EQ(wait_for(SPAWN(exit(sys(getppid) > 1))), EXITED(1));
}

CHECK_IN_FOLDER("user-namespace")
{
	int file = create("file", ""), old = leave("user", CLONE_NEWUSER);
	u32 owner = -1;

	EXPECT_EQ(sys(getuid), 65534);
	EXPECT_EQ(write_file("/proc/self/uid_map", "7 1 1\n"), -EPERM);
	EXPECT_OK(write_file("/proc/self/uid_map", "7 0 1\n"));
	EXPECT_OK(write_file("/proc/self/setgroups", "deny"));
	EXPECT_OK(write_file("/proc/self/gid_map", "8 0 1\n"));
	EXPECT_STR(read_file("/proc/self/uid_map"), "         7          0          1\n");
	EXPECT_STR(read_file("/proc/self/gid_map"), "         8          0          1\n");
	EXPECT_STR(read_file("/proc/self/projid_map"), "");
	EXPECT_STR(read_file("/proc/self/setgroups"), "deny\n");
	EXPECT(sys(getuid) == 7 && sys(getgid) == 8);
	EXPECT(fstat(file)->stx_uid == 7 && fstat(file)->stx_gid == 8);
	EXPECT_EQ(sys(setuid, 9), -EINVAL);
	EXPECT_OK(ioctl(MUST(open("/proc/self/ns/user", 0)), NS_GET_OWNER_UID, &owner));
	EXPECT_EQ(owner, 7);

	/* Our capabilities count only for what the new namespace owns. */
	EXPECT_EQ(sys(setns, old, 0), -EPERM);
	EXPECT_EQ(sys(mount, "none", ".", "tmpfs"), -EPERM);
	enter_new_mount("tmpfs", "uid=7");
	EXPECT_EQ(sys(umount2, "/proc"), -EINVAL);
	EXPECT_OK(write_file("/proc/sys/user/max_mnt_namespaces", "1"));
	EXPECT_EQ(sys(unshare, CLONE_NEWNS), -ENOSPC);
}
