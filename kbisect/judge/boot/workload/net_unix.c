/* Unix sockets, and the options and calls that all sockets have. */
#include <linux/filter.h>
#include <linux/un.h>

#include "net.h"

static void pass_descriptor(int fd, int passed)
{
	long control[4] = {};
	struct cmsghdr *header = (void *)control;
	struct iovec part = { "x", 1 };
	struct msghdr message = { NULL, 0, &part, 1, control, sizeof(*header) + sizeof(int) };

	*header = (struct cmsghdr){ message.control_size, SOL_SOCKET, SCM_RIGHTS };
	header->data[0] = passed;
	EXPECT_EQ(sys(sendmsg, fd, &message), 1);
}

CHECK_WITH("unix-stream", UNIX)
{
	struct sockaddr_un address = { AF_UNIX, "name" }, peer = {};
	int listener = socket(AF_UNIX, SOCK_STREAM), client = socket(AF_UNIX, SOCK_STREAM);
	int size = sizeof(peer), server, queued, pipe[2], sender;
	char *buf = map(80, PROT_RW, MAP_ANON, -1);

	EXPECT_EQ(connect(client, &address), -ENOENT);
	EXPECT_OK(bind(listener, &address));
	EXPECT_EQ(stat("name")->stx_mode, S_IFSOCK | 0755);
	EXPECT_EQ(connect(client, &address), -ECONNREFUSED);
	EXPECT_OK(sys(listen, listener, 1));
	EXPECT_OK(connect(client, &address));
	EXPECT_EQ(wait_for_input(listener), POLLIN);
	server = MUST(sys(accept4, listener, NULL, NULL, O_CLOEXEC));
	EXPECT_OK(sys(getpeername, client, &peer, &size));
	EXPECT_STR(peer.sun_path, "name");
	EXPECT_EQ(get_option(server, SOL_SOCKET, SO_PEERCRED), sys(getpid));
	EXPECT_HAS(read_file(UNIX), " name\n");
	EXPECT_HAS(read_link(format("/proc/self/fd/%d", server)), "socket:[");

	EXPECT_OK(put(client, "one "));
	EXPECT_OK(put(client, "two"));
	EXPECT_OK(ioctl(server, SIOCINQ, &queued));
	EXPECT_EQ(queued, 7);
	EXPECT_EQ(recv(server, buf, 5, MSG_PEEK), 5);
	EXPECT_STR(read_text(server), "one two");
	EXPECT_EQ(recv(server, buf, 1, MSG_DONTWAIT), -EAGAIN);
	EXPECT_EQ(send(client, "!", 1, MSG_OOB), 1);
	EXPECT_EQ(recv(server, buf, 1, MSG_OOB), 1);
	EXPECT_EQ(buf[0], '!');

	EXPECT_OK(sys(pipe2, pipe, 0));
	EXPECT_EQ(sys(sendfile, client, create("file", "spliced"), NULL, 7), 7);
	EXPECT_EQ(sys(splice, server, NULL, pipe[1], NULL, 7), 7);
	EXPECT_STR(read_text(pipe[0]), "spliced");

	/* More than the socket holds, so that each side has to wait. */
	set_option(client, SOL_SOCKET, SO_SNDBUF, 8192);
	sender = SPAWN(fill(buf, 40000, 1); EXPECT_EQ(write(client, buf, 40000), 40000));
	EXPECT_EQ(recv(server, buf, 40000, MSG_WAITALL), 40000);
	EXPECT(filled(buf, 40000, 1));
	EXPECT_EQ(wait_for(sender), EXITED(0));

	EXPECT_OK(sys(shutdown, client, SHUT_WR));
	EXPECT_OK(read(server, buf, 1));
	EXPECT_EQ(send(client, "x", 1, MSG_NOSIGNAL), -EPIPE);
	EXPECT_OK(close(client));
	EXPECT_EQ(wait_for_input(server), POLLIN | POLLHUP);
}

CHECK_WITH("unix-messages", UNIX)
{
	struct sockaddr_un address = { AF_UNIX, "\0abstract" };
	int in = socket(AF_UNIX, SOCK_DGRAM), out = socket(AF_UNIX, SOCK_DGRAM), pair[2], sent = 0;
	char buf[8] = "";
	struct iovec parts[] = { { buf, 3 }, { buf + 3, 2 } };
	struct { struct msghdr message; u32 size; } two[] = {
		{ { .parts = parts, .part_count = 1 } }, { { .parts = parts + 1, .part_count = 1 } },
	};

	EXPECT_OK(bind(in, &address));
	EXPECT_EQ(bind(out, &address), -EADDRINUSE);
	EXPECT_EQ(send_to(out, "too long", 8, &address), 8);
	EXPECT_EQ(recv(in, buf, 3, MSG_TRUNC), 8);
	EXPECT_STR(buf, "too");
	set_option(in, SOL_SOCKET, SO_PASSCRED, 1);
	set_option(out, SOL_SOCKET, SO_PASSCRED, 1);
	EXPECT_OK(connect(out, &address));
	EXPECT_OK(put(out, "x"));
	EXPECT_EQ(*receive_control(in, 0, SOL_SOCKET, SCM_CREDENTIALS), sys(getpid));
	while (send(out, "x", 1, MSG_DONTWAIT) == 1)
		sent++;
	EXPECT_EQ(sent, atol(read_file("/proc/sys/net/unix/max_dgram_qlen")) + 1);
	EXPECT_OK(close(in));
	EXPECT_EQ(put(out, "x"), -ECONNREFUSED);

	EXPECT_OK(sys(socketpair, AF_UNIX, SOCK_SEQPACKET, 0, pair));
	EXPECT_EQ(sys(sendmmsg, pair[0], two, 2), 2);
	EXPECT_EQ(sys(recvmmsg, pair[1], two, 2), 2);
	EXPECT(two[0].size == 3 && two[1].size == 2);
}

CHECK_WITH("unix-descriptors", UNIX)
{
	int pair[2], pipe[2];

	EXPECT_OK(sys(socketpair, AF_UNIX, SOCK_DGRAM, 0, pair));
	pass_descriptor(pair[0], create("file", "passed"));
	EXPECT_HAS(read_fdinfo(pair[1]), "scm_fds: 1\n");
	EXPECT_STR(read_text(*receive_control(pair[1], MSG_PEEK, SOL_SOCKET, SCM_RIGHTS)), "passed");
	EXPECT_STR(read_text(*receive_control(pair[1], 0, SOL_SOCKET, SCM_RIGHTS)), "");

	/* A socket that holds only itself is garbage, and so is the pipe's end that waits in it. */
	EXPECT_OK(sys(pipe2, pipe, 0));
	pass_descriptor(pair[0], pipe[1]);
	pass_descriptor(pair[0], pair[1]);
	EXPECT_OK(close(pipe[1]) | close(pair[1]) | close(pair[0]));
	EXPECT_EQ(wait_for_input(pipe[0]), POLLHUP);
}

CHECK_WITH("socket-options", UNIX)
{
	static const int options[][2] = {
		{ SO_REUSEADDR, 1 }, { SO_KEEPALIVE, 1 }, { SO_BROADCAST, 1 }, { SO_PRIORITY, 5 },
		{ SO_RCVLOWAT, 9 }, { SO_MARK, 77 }, { SO_PEEK_OFF, 2 }, { SO_OOBINLINE, 1 },
		{ SO_DONTROUTE, 1 }, { SO_TIMESTAMPNS_NEW, 1 }, { SO_MAX_PACING_RATE, 9000 },
	};
	s64 timeout[2] = { 0, 20000 }, start = now(CLOCK_MONOTONIC);
	int pair[2], linger[2] = { 1, 7 };
	char name[16] = "";

	EXPECT_EQ(sys(socket, 200, SOCK_DGRAM), -EAFNOSUPPORT);
	EXPECT_OK(sys(socketpair, AF_UNIX, SOCK_DGRAM, 0, pair));
	for (int i = 0; i < ARRAY_SIZE(options); i++)
		expect_option(pair[0], SOL_SOCKET, options[i][0], options[i][1]);
	EXPECT_EQ(get_option(pair[0], SOL_SOCKET, SO_TYPE), SOCK_DGRAM);
	EXPECT_EQ(get_option(pair[0], SOL_SOCKET, SO_DOMAIN), AF_UNIX);
	set_option(pair[0], SOL_SOCKET, SO_RCVBUF, 10000);
	EXPECT_EQ(get_option(pair[0], SOL_SOCKET, SO_RCVBUF), 20000);
	EXPECT_OK(set_struct(pair[0], SOL_SOCKET, SO_LINGER, &linger));
	EXPECT_EQ(get_option(pair[0], SOL_SOCKET, SO_LINGER), 1);
	EXPECT_OK(put(pair[1], "stamped"));
	EXPECT(*receive_control(pair[0], 0, SOL_SOCKET, SO_TIMESTAMPNS_NEW) <= now(CLOCK_REALTIME) >> 29);

	EXPECT_OK(set_struct(pair[1], SOL_SOCKET, SO_RCVTIMEO_NEW, &timeout));
	EXPECT_EQ(read(pair[1], name, 1), -EAGAIN);
	EXPECT_GE(now(CLOCK_MONOTONIC) - start, 10 * MSEC);
	MUST(sys(fgetxattr, pair[1], "system.sockprotoname", name, sizeof(name)));
	EXPECT(skip_prefix(name, "UNIX"));
	EXPECT_EQ(sys(flistxattr, pair[1], NULL, 0), sizeof("system.sockprotoname"));

	block_signals(SIGBIT(SIGIO));
	EXPECT_OK(sys(fcntl, pair[1], F_SETOWN, sys(getpid)));
	EXPECT_OK(sys(fcntl, pair[1], F_SETFL, FASYNC));
	EXPECT_OK(put(pair[0], "x"));
	take_signal(SIGIO);
	EXPECT_HAS(read_file("/proc/net/protocols"), "\nUNIX");
}

/* A filter gives the length to keep. The kernel turns it into eBPF, and interprets that. */
CHECK_WITH("socket-filter", UNIX)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 'k', 1, 0),
		BPF_STMT(BPF_RET | BPF_K, 0),
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 1),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 3),
		BPF_STMT(BPF_ST, 3),
		BPF_STMT(BPF_LDX | BPF_MEM, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_IND, 0),
		BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, 24),
		BPF_STMT(BPF_ALU | BPF_MUL | BPF_K, 3),
		BPF_STMT(BPF_ALU | BPF_DIV | BPF_K, 101),
		BPF_STMT(BPF_ALU | BPF_ADD | BPF_X, 0),
		BPF_STMT(BPF_RET | BPF_A, 0),
	};
	struct sock_fprog program = { ARRAY_SIZE(code), code };
	int pair[2], length = 0;

	EXPECT_OK(sys(socketpair, AF_UNIX, SOCK_DGRAM, 0, pair));
	EXPECT_OK(set_struct(pair[1], SOL_SOCKET, SO_ATTACH_FILTER, &program));
	EXPECT_OK(sys(getsockopt, pair[1], SOL_SOCKET, SO_GET_FILTER, NULL, &length));
	EXPECT_EQ(length, ARRAY_SIZE(code));
	EXPECT_OK(put(pair[0], "drop this"));
	EXPECT_OK(put(pair[0], "keep this"));
	EXPECT_STR(read_text(pair[1]), "keep");
	set_option(pair[1], SOL_SOCKET, SO_DETACH_FILTER, 0);
	EXPECT_OK(put(pair[0], "all"));
	EXPECT_STR(read_text(pair[1]), "all");
	program.len--;
	EXPECT_EQ(set_struct(pair[1], SOL_SOCKET, SO_ATTACH_FILTER, &program), -EINVAL);
}
