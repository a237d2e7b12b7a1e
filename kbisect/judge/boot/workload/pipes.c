/* Pipes, FIFOs, and the calls that move pages through them. */
#include "check.h"

#define SPLICE_F_NONBLOCK	2

static void check_pipe(void)
{
	long len = 2 * PAGE + 123, got = 0, n;
	char *buf = map(3, PROT_RW, MAP_ANON, -1);
	int p[2], pid, queued;

	EXPECT_OK(sys(pipe2, p, 0));
	EXPECT_EQ(fstat(p[0])->stx_mode, S_IFIFO | 0600);
	EXPECT_OK(put(p[1], "one "));
	EXPECT_OK(put(p[1], "two"));
	EXPECT_OK(ioctl(p[0], FIONREAD, &queued));
	EXPECT_EQ(queued, 7);
	EXPECT_STR(read_text(p[0]), "one two");
	EXPECT_EQ(put(p[0], "x"), -EBADF);
	EXPECT_EQ(sys(lseek, p[0], 0, SEEK_SET), -ESPIPE);

	/* More than fits, so that each side has to wait for the other. */
	EXPECT_EQ(sys(fcntl, p[0], F_SETPIPE_SZ, PAGE), PAGE);
	pid = SPAWN(fill(buf, len, 1); EXPECT_EQ(write(p[1], buf, len), len));
	EXPECT_OK(close(p[1]));
	while ((n = MUST(read(p[0], buf + got, 3 * PAGE - got))))
		got += n;
	EXPECT_EQ(got, len);
	EXPECT(filled(buf, len, 1));
	EXPECT_EQ(wait_for(pid), EXITED(0));
}

CHECK("pipe-capacity")
{
	char *buf = map(8, PROT_RW, MAP_ANON, -1);
	int p[2];

	EXPECT_OK(sys(pipe2, p, O_NONBLOCK));
	EXPECT_EQ(sys(fcntl, p[0], F_GETPIPE_SZ), 16 * PAGE);
	EXPECT_EQ(read(p[0], buf, 1), -EAGAIN);
	EXPECT_EQ(sys(fcntl, p[0], F_SETPIPE_SZ, 3 * PAGE), 4 * PAGE);
	fill(buf, 5 * PAGE, 2);
	EXPECT_EQ(write(p[1], buf, 5 * PAGE), 4 * PAGE);
	EXPECT_EQ(write(p[1], buf, 1), -EAGAIN);
	EXPECT_EQ(sys(fcntl, p[0], F_SETPIPE_SZ, PAGE), -EBUSY);
	EXPECT_EQ(sys(fcntl, p[0], F_SETPIPE_SZ, 8 * PAGE), 8 * PAGE);
	EXPECT_EQ(read(p[0], buf + 1, 7 * PAGE), 4 * PAGE);
	EXPECT(filled(buf + 1, 4 * PAGE, 2));

	/* O_DIRECT keeps writes apart. */
	EXPECT_OK(sys(pipe2, p, O_DIRECT));
	EXPECT_OK(put(p[1], "one"));
	EXPECT_OK(put(p[1], "two"));
	EXPECT_STR(read_text(p[0]), "one");
	EXPECT_STR(read_text(p[0]), "two");
}

CHECK("pipe-signals")
{
	struct f_owner_ex owner;
	int p[2];

	block_signals(SIGBIT(SIGPIPE) | SIGBIT(SIGIO) | SIGBIT(SIGRTMIN));
	EXPECT_OK(sys(pipe2, p, 0));
	EXPECT_OK(sys(fcntl, p[0], F_SETOWN, sys(getpid)));
	EXPECT_OK(sys(fcntl, p[0], F_GETOWN_EX, &owner));
	EXPECT_EQ(owner.type, F_OWNER_PID);
	EXPECT_EQ(owner.pid, sys(getpid));
	EXPECT_OK(sys(fcntl, p[0], F_SETSIG, SIGRTMIN));
	EXPECT_OK(sys(fcntl, p[0], F_SETFL, FASYNC));
	EXPECT_OK(put(p[1], "x"));
	EXPECT(pending_signals() == SIGBIT(SIGRTMIN));
	EXPECT_EQ(take_signal(SIGRTMIN)->si_fd, p[0]);

	EXPECT_OK(close(p[0]));
	EXPECT_EQ(put(p[1], "x"), -EPIPE);
	EXPECT(pending_signals() == SIGBIT(SIGPIPE));
}

static void check_fifo(void)
{
	int fd, pid;

	EXPECT_OK(sys(mknodat, AT_FDCWD, "fifo", S_IFIFO | 0600));
	EXPECT_EQ(open("fifo", O_WRONLY | O_NONBLOCK), -ENXIO);
	pid = SPAWN(EXPECT_OK(write_file("fifo", "hello")));
	fd = MUST(open("fifo", O_RDONLY));
	EXPECT_STR(read_text(fd), "hello");
	EXPECT_STR(read_text(fd), "");
	EXPECT_EQ(wait_for(pid), EXITED(0));
}

CHECK_IN_FOLDER("pipe-data")
{
	check_pipe();
	check_fifo();
}

CHECK_IN_FOLDER("splice")
{
	int from = create("from", "0123456789"), to = create("to", ""), a[2], b[2];
	char back[8] = "";
	struct iovec out = { "user", 4 }, in = { back, 7 };
	s64 at = 2;

	EXPECT_OK(sys(pipe2, a, 0));
	EXPECT_OK(sys(pipe2, b, 0));
	EXPECT_EQ(sys(splice, a[0], NULL, b[1], NULL, 1, SPLICE_F_NONBLOCK), -EAGAIN);
	EXPECT_EQ(sys(splice, from, NULL, to, NULL, 1), -EINVAL);
	EXPECT_EQ(sys(splice, from, &at, a[1], NULL, 5), 5);
	EXPECT_EQ(at, 7);
	EXPECT_EQ(sys(vmsplice, a[1], &out, 1), 4);
	EXPECT_EQ(sys(tee, a[0], b[1], 100), 9);
	EXPECT_EQ(sys(splice, a[0], NULL, b[1], NULL, 2), 2);
	EXPECT_EQ(sys(splice, a[0], NULL, to, NULL, 100), 7);
	EXPECT_STR(read_file("to"), "456user");
	EXPECT_EQ(sys(vmsplice, b[0], &in, 1), 7);
	EXPECT_STR(back, "23456us");
	EXPECT_STR(read_text(b[0]), "er23");

	EXPECT_EQ(sys(sendfile, to, from, NULL, 3), 3);
	EXPECT_EQ(sys(copy_file_range, from, NULL, to, NULL, 100), 7);
	EXPECT_STR(read_file("to"), "456user0123456789");
	EXPECT_EQ(sys(sendfile, a[1], MUST(open("/dev/zero", O_RDONLY)), NULL, 5), 5);
	EXPECT_EQ(sys(splice, a[0], NULL, MUST(open("/dev/null", O_WRONLY)), NULL, 2), 2);
	EXPECT_EQ(read(a[0], back, 7), 3);
	EXPECT_OK(memcmp(back, "\0\0\0" "56", 5));
}
