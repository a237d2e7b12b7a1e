/* Users, groups, capabilities, and the permissions that follow from them. */
#include <linux/capability.h>
#include <linux/prctl.h>
#include <linux/securebits.h>

#include "check.h"

#define R_OK	4
#define W_OK	2

CHECK("user-ids")
{
	u32 groups[4] = { 30, 10, 20 }, id[3];
	const char *status;

	EXPECT_OK(sys(setgroups, 3, groups));
	EXPECT_EQ(sys(getgroups, 2, groups), -EINVAL);
	EXPECT_EQ(sys(getgroups, 4, groups), 3);
	EXPECT(groups[0] == 10 && groups[1] == 20 && groups[2] == 30);

	EXPECT_OK(sys(setgid, 4));
	EXPECT_EQ(sys(getgid), 4);
	EXPECT_OK(sys(setregid, -1, 9));
	EXPECT_EQ(sys(getegid), 9);
	EXPECT_OK(sys(setresgid, 5, 6, 7));
	EXPECT_OK(sys(getresgid, &id[0], &id[1], &id[2]));
	EXPECT(id[0] == 5 && id[1] == 6 && id[2] == 7);
	EXPECT_EQ(sys(setfsgid, 8), 6);

	EXPECT_OK(sys(setresuid, 1, 2, 3));
	EXPECT_OK(sys(getresuid, &id[0], &id[1], &id[2]));
	EXPECT(id[0] == 1 && id[1] == 2 && id[2] == 3);
	EXPECT_EQ(sys(setfsuid, 3), 2);
	status = read_file("/proc/self/status");
	EXPECT_HAS(status, "Uid:\t1\t2\t3\t3\nGid:\t5\t6\t7\t8\n");
	EXPECT_HAS(status, "Groups:\t10 20 30");
	EXPECT_OK(sys(setreuid, 2, 1));
	EXPECT_EQ(sys(getuid), 2);
	EXPECT_EQ(sys(geteuid), 1);
	EXPECT_EQ(sys(setuid, 3), -EPERM);
	EXPECT_EQ(sys(setgid, 0), -EPERM);
	EXPECT_EQ(sys(setresuid, 0, -1, -1), -EPERM);
	EXPECT_EQ(sys(setgroups, 0, NULL), -EPERM);
	EXPECT_EQ(sys(kill, 1, 0), -EPERM);
	EXPECT_EQ(open("/proc/1/mem", O_RDONLY), -EACCES);
	EXPECT_EQ(sys(readlinkat, AT_FDCWD, "/proc/1/cwd", id, 4), -EACCES);
}

CHECK_IN_FOLDER("capabilities")
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct caps[2], few[2] = {
		{ 1 << CAP_CHOWN, 1 << CAP_CHOWN | 1 << CAP_KILL, 1 << CAP_KILL },
	};
	int fd = create("file", "");

	EXPECT_OK(sys(capget, &header, caps));
	EXPECT(caps[0].effective == ~0U && caps[0].permitted == ~0U && !caps[0].inheritable);
	EXPECT_EQ(sys(prctl, PR_CAPBSET_READ, CAP_MKNOD), 1);
	EXPECT_OK(sys(prctl, PR_CAPBSET_DROP, CAP_MKNOD));
	EXPECT_EQ(sys(prctl, PR_CAPBSET_READ, CAP_MKNOD), 0);
	EXPECT_OK(sys(prctl, PR_SET_KEEPCAPS, 1));
	EXPECT_EQ(sys(prctl, PR_GET_SECUREBITS), SECBIT_KEEP_CAPS);

	EXPECT_OK(sys(setuid, 1000));
	EXPECT_EQ(sys(fchown, fd, 5, 5), -EPERM);
	EXPECT_OK(sys(capset, &header, few));
	EXPECT_OK(sys(fchown, fd, 5, 5));
	EXPECT_EQ(sys(capset, &header, caps), -EPERM);
	EXPECT_OK(sys(capget, &header, caps));
	EXPECT_OK(memcmp(caps, few, sizeof(few)));
	EXPECT_OK(sys(prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_KILL));
	EXPECT_EQ(sys(prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_CHOWN), -EPERM);
	EXPECT_HAS(read_file("/proc/self/status"), "CapAmb:\t0000000000000020\n");
	EXPECT_EQ(sys(sethostname, "x", 1), -EPERM);
}

CHECK_IN_FOLDER("permissions")
{
	int fd = create("ours", "text");
	u32 group = 77;

	EXPECT_OK(sys(fchownat, AT_FDCWD, "ours", 5, group));
	EXPECT_OK(sys(fchmod, fd, 06670));
	EXPECT_EQ(fstat(fd)->stx_uid, 5);
	EXPECT_EQ(fstat(fd)->stx_gid, group);
	EXPECT_EQ(fstat(fd)->stx_mode, S_IFREG | 06670);
	create("theirs", "");
	EXPECT_OK(mkdir("shut"));
	EXPECT_OK(chmod("shut", 0700));
	EXPECT_OK(sys(fchownat, AT_FDCWD, ".", -1, 9));
	EXPECT_OK(chmod(".", 03777));
	EXPECT_OK(sys(setgroups, 1, &group));
	EXPECT_OK(sys(setresgid, 1000, 1000, 1000));

	/* access() goes by the real user, unless told otherwise. */
	EXPECT_OK(sys(setresuid, 1000, 0, 0));
	EXPECT_EQ(access("theirs", W_OK), -EACCES);
	EXPECT_OK(sys(faccessat2, AT_FDCWD, "theirs", W_OK, AT_EACCESS));

	EXPECT_OK(sys(setuid, 1000));
	EXPECT_OK(access("theirs", R_OK));
	EXPECT_EQ(open("theirs", O_WRONLY), -EACCES);
	EXPECT_EQ(open("theirs", O_RDONLY | O_NOATIME), -EPERM);
	EXPECT_EQ(open("shut/file", O_RDONLY), -EACCES);
	EXPECT_EQ(chmod("theirs", 0777), -EPERM);
	EXPECT_EQ(unlink("theirs"), -EPERM);
	EXPECT_EQ(sys(mknodat, AT_FDCWD, "node", S_IFCHR, 0x103), -EPERM);
	EXPECT_OK(write_file("ours", "drops the set-id bits"));
	EXPECT_EQ(stat("ours")->stx_mode, S_IFREG | 0670);

	EXPECT_OK(mkdir("mine"));
	EXPECT_EQ(stat("mine")->stx_uid, 1000);
	EXPECT_EQ(stat("mine")->stx_gid, 9);
	EXPECT_EQ(stat("mine")->stx_mode, S_IFDIR | 02755);
	EXPECT_OK(rmdir("mine"));
}
