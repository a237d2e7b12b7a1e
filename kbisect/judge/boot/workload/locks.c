/* File locks and leases. */
#include "check.h"

static long lock(int fd, int cmd, int type, long start, long len)
{
	struct flock range = { .l_type = type, .l_start = start, .l_len = len };

	return sys(fcntl, fd, cmd, &range);
}

static void expect_holder(int fd, long at, int type, long start, long len)
{
	struct flock range = { .l_type = F_WRLCK, .l_start = at, .l_len = 1 };

	EXPECT_OK(sys(fcntl, fd, F_GETLK, &range));
	EXPECT_EQ(range.l_type, type);
	EXPECT_EQ(range.l_start, start);
	EXPECT_EQ(range.l_len, len);
	EXPECT_EQ(range.l_pid, type == F_UNLCK ? 0 : sys(getppid));
}

CHECK_IN_FOLDER("posix-locks")
{
	int fd = create("file", ""), pid;

	/* Neighbours merge, and a lock in the middle splits them again. */
	EXPECT_OK(lock(fd, F_SETLK, F_WRLCK, 10, 10));
	EXPECT_OK(lock(fd, F_SETLK, F_WRLCK, 20, 30));
	EXPECT_OK(lock(fd, F_SETLK, F_RDLCK, 30, 5));
	EXPECT_OK(lock(fd, F_SETLK, F_UNLCK, 45, 0));
	EXPECT_HAS(read_fdinfo(fd), " 30 34\n");
	pid = SPAWN(
		expect_holder(fd, 9, F_UNLCK, 9, 1);
		expect_holder(fd, 29, F_WRLCK, 10, 20);
		expect_holder(fd, 30, F_RDLCK, 30, 5);
		expect_holder(fd, 35, F_WRLCK, 35, 10);
		EXPECT_OK(lock(fd, F_SETLK, F_RDLCK, 30, 5));
		EXPECT_EQ(lock(fd, F_SETLK, F_RDLCK, 30, 6), -EAGAIN);
		EXPECT_OK(lock(fd, F_SETLKW, F_WRLCK, 10, 1)));
	wait_until_asleep(pid);
	EXPECT_HAS(read_file("/proc/locks"), format("-> POSIX  ADVISORY  WRITE %d ", pid));
	EXPECT_EQ(lock(fd, F_SETLKW, F_WRLCK, 30, 1), -EDEADLK);
	EXPECT_OK(close(fd));
	EXPECT_EQ(wait_for(pid), EXITED(0));
	EXPECT_STR(read_file("/proc/locks"), "");
}

CHECK_IN_FOLDER("flock-lease")
{
	int a = create("file", ""), b = MUST(open("file", O_RDONLY)), pid;

	EXPECT_OK(sys(flock, a, LOCK_SH));
	EXPECT_OK(sys(flock, b, LOCK_SH));
	EXPECT_EQ(sys(flock, b, LOCK_EX | LOCK_NB), -EAGAIN);
	EXPECT_OK(sys(flock, a, LOCK_EX));
	EXPECT_HAS(read_file("/proc/locks"), "FLOCK  ADVISORY  WRITE");
	EXPECT_EQ(sys(fcntl, b, F_SETLEASE, F_RDLCK), -EAGAIN);
	EXPECT_OK(close(a));
	EXPECT_OK(sys(flock, b, LOCK_EX | LOCK_NB));

	block_signals(SIGBIT(SIGIO));
	EXPECT_OK(sys(fcntl, b, F_SETLEASE, F_RDLCK));
	EXPECT_EQ(sys(fcntl, b, F_GETLEASE), F_RDLCK);
	pid = SPAWN(EXPECT_OK(write_file("file", "broken")));
	take_signal(SIGIO);
	EXPECT_EQ(sys(fcntl, b, F_GETLEASE), F_UNLCK);
	EXPECT_OK(sys(fcntl, b, F_SETLEASE, F_UNLCK));
	EXPECT_EQ(wait_for(pid), EXITED(0));
	EXPECT_STR(read_text(b), "broken");
}
