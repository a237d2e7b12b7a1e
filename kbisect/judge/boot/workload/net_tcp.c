/* TCP over the loopback device. */
#include "net.h"

#include <linux/errqueue.h>
#include <linux/filter.h>
#include <linux/tcp.h>

#define MSG_FASTOPEN	0x20000000
#define BULK		60000

enum { ESTABLISHED = 1, CLOSE_WAIT = 8, LISTEN = 10 };

static struct tcp_info *info_of(int fd)
{
	static struct tcp_info info;
	int size = sizeof(info);

	EXPECT_OK(sys(getsockopt, fd, IPPROTO_TCP, TCP_INFO, &info, &size));
	return &info;
}

static void transfer(const int pair[2], long size)
{
	char *buf = map(BULK / 4096 + 1, PROT_RW, MAP_ANON, -1);
	int sender = SPAWN(fill(buf, size, 2); EXPECT_EQ(write(pair[0], buf, size), size));

	EXPECT_EQ(recv(pair[1], buf, size, MSG_WAITALL), size);
	EXPECT(filled(buf, size, 2));
	EXPECT_EQ(wait_for(sender), EXITED(0));
}

static void nap(long nanoseconds)
{
	timespec time = { 0, nanoseconds };

	EXPECT_OK(sys(clock_nanosleep, CLOCK_MONOTONIC, 0, &time));
}

CHECK_WITH("tcp-connection", INET)
{
	struct sockaddr_in address, peer;
	int listener, pair[2], size = sizeof(peer), pipe[2], queued, linger[2] = { 1, 0 };
	char buf[8] = "";

	enter_new_network();
	listener = bound(SOCK_STREAM, &address);
	EXPECT_EQ(bind(socket(AF_INET, SOCK_STREAM), &address), -EADDRINUSE);
	EXPECT_EQ(info_of(listener)->tcpi_state, LISTEN);
	connect_pair(listener, &address, pair);
	EXPECT_OK(sys(getpeername, pair[0], &peer, &size));
	EXPECT_OK(memcmp(&peer, &address, 8));
	EXPECT_EQ(connect(pair[0], &address), -EISCONN);

	EXPECT_OK(put(pair[0], "hello"));
	EXPECT_EQ(wait_for_input(pair[1]), POLLIN);
	EXPECT_OK(ioctl(pair[1], SIOCINQ, &queued));
	EXPECT_EQ(queued, 5);
	EXPECT_EQ(recv(pair[1], buf, 2, MSG_PEEK), 2);
	EXPECT_STR(read_text(pair[1]), "hello");
	EXPECT_EQ(info_of(pair[1])->tcpi_bytes_received, 5);
	EXPECT_EQ(send(pair[1], "a!", 2, MSG_OOB), 2);
	EXPECT_STR(read_text(pair[0]), "a");
	EXPECT_EQ(recv(pair[0], buf, 1, MSG_OOB), 1);
	EXPECT_EQ(buf[0], '!');

	EXPECT_OK(sys(pipe2, pipe, 0));
	EXPECT_EQ(sys(sendfile, pair[0], create("file", "spliced"), NULL, 7), 7);
	EXPECT_EQ(sys(splice, pair[1], NULL, pipe[1], NULL, 7), 7);
	EXPECT_STR(read_text(pipe[0]), "spliced");
	set_option(pair[0], SOL_SOCKET, SO_ZEROCOPY, 1);
	EXPECT_EQ(send(pair[0], "pinned", 6, MSG_ZEROCOPY), 6);
	EXPECT_STR(read_text(pair[1]), "pinned");
	EXPECT(wait_for_input(pair[0]) & POLLERR);
	EXPECT_EQ(((struct sock_extended_err *)receive_control(pair[0], MSG_ERRQUEUE, IPPROTO_IP,
							       IP_RECVERR))->ee_origin, SO_EE_ORIGIN_ZEROCOPY);

	EXPECT_OK(sys(shutdown, pair[0], SHUT_WR));
	EXPECT_OK(read(pair[1], buf, 1));
	EXPECT_EQ(info_of(pair[1])->tcpi_state, CLOSE_WAIT);
	EXPECT_OK(close(pair[1]));
	EXPECT_OK(read(pair[0], buf, 1));
	EXPECT_OK(close(pair[0]));

	/* To linger for no time is to reset the connection. */
	connect_pair(listener, &address, pair);
	EXPECT_HAS(read_file(INET), " 0100007F:");
	EXPECT_OK(set_struct(pair[0], SOL_SOCKET, SO_LINGER, &linger));
	EXPECT_OK(close(pair[0]));
	EXPECT_EQ(read(pair[1], buf, 1), -ECONNRESET);
	EXPECT_OK(connect(socket(AF_INET, SOCK_STREAM), &address));
	EXPECT_OK(close(listener));
	EXPECT_EQ(connect(socket(AF_INET, SOCK_STREAM), &address), -ECONNREFUSED);
	EXPECT_GE(statistic("/proc/net/snmp", "Tcp:", "ActiveOpens"), 4);
}

CHECK_WITH("tcp-flow", INET)
{
	static const int options[][2] = {
		{ TCP_NODELAY, 1 }, { TCP_CORK, 1 }, { TCP_CORK, 0 }, { TCP_KEEPIDLE, 1 }, { TCP_KEEPINTVL, 2 },
		{ TCP_KEEPCNT, 100 }, { TCP_SYNCNT, 9 }, { TCP_NOTSENT_LOWAT, 30000 }, { TCP_INQ, 1 },
	};
	struct sockaddr_in address;
	int listener, pair[2];
	char buf[4000];

	enter_new_network();
	listener = bound(SOCK_STREAM, &address);
	set_option(listener, IPPROTO_TCP, TCP_MAXSEG, 1000);
	set_option(listener, SOL_SOCKET, SO_RCVBUF, 6000);
	connect_pair(listener, &address, pair);
	for (int i = 0; i < ARRAY_SIZE(options); i++)
		expect_option(pair[0], IPPROTO_TCP, options[i][0], options[i][1]);
	set_option(pair[0], SOL_SOCKET, SO_SNDBUF, 8000);
	set_option(pair[0], SOL_SOCKET, SO_KEEPALIVE, 1);
	transfer(pair, BULK);
	EXPECT_EQ(info_of(pair[1])->tcpi_bytes_received, BULK);
	EXPECT(info_of(pair[0])->tcpi_snd_mss <= 1000);

	/* Idle for long enough to be probed, then paced, then with the window shut. */
	nap(600 * MSEC);
	nap(600 * MSEC);
	EXPECT_OK(sys(setsockopt, pair[0], IPPROTO_TCP, TCP_CONGESTION, "reno", 4));
	set_option(pair[0], SOL_SOCKET, SO_MAX_PACING_RATE, 200000);
	transfer(pair, 12000);
	while (send(pair[0], buf, sizeof(buf), MSG_DONTWAIT) > 0)
		;
	nap(900 * MSEC);
	EXPECT_EQ(info_of(pair[0])->tcpi_state, ESTABLISHED);
	EXPECT_HAS(read_file("/proc/sys/net/ipv4/tcp_available_congestion_control"), "reno");
	EXPECT_HAS(read_file("/proc/sys/net/ipv4/tcp_allowed_congestion_control"), "reno");
	EXPECT_GE(field(read_file("/proc/net/sockstat"), "TCP: inuse"), 3);
}

/* A filter at the receiver loses segments, which must be sent again and put in order. */
CHECK_WITH("tcp-loss", INET)
{
	struct sock_filter nothing[] = { BPF_STMT(BPF_RET | BPF_K, 0) };
	struct sock_fprog lose_all = { ARRAY_SIZE(nothing), nothing };
	struct sockaddr_in address;
	int listener, pair[2];
	char buf[9000];

	enter_new_network();
	listener = bound(SOCK_STREAM, &address);
	set_option(listener, IPPROTO_TCP, TCP_MAXSEG, 512);
	connect_pair(listener, &address, pair);
	set_option(pair[0], IPPROTO_TCP, TCP_NODELAY, 1);
	transfer(pair, 20000);

	for (int round = 0; round < 2; round++) {
		fill(buf, sizeof(buf), round);
		for (int i = 0; i < 9; i++) {
			bool is_lost = round || i % 4 == 1;

			if (is_lost)
				EXPECT_OK(set_struct(pair[1], SOL_SOCKET, SO_ATTACH_FILTER, &lose_all));
			EXPECT_EQ(write(pair[0], buf + 1000 * i, 1000), 1000);
			if (round && !i)
				while (!info_of(pair[0])->tcpi_backoff)
					nap(300 * MSEC);
			if (is_lost)
				set_option(pair[1], SOL_SOCKET, SO_DETACH_FILTER, 0);
		}
		memset(buf, 0, sizeof(buf));
		EXPECT_EQ(recv(pair[1], buf, sizeof(buf), MSG_WAITALL), sizeof(buf));
		EXPECT(filled(buf, sizeof(buf), round));
	}
	EXPECT_GE(info_of(pair[0])->tcpi_total_retrans, 1);
	EXPECT_GE(statistic("/proc/net/netstat", "TcpExt:", "TCPTimeouts"), 1);
}

CHECK_WITH("tcp-listeners", INET)
{
	struct sockaddr_in address = { AF_INET, htons(7000), { LOCALHOST } }, nobody = { AF_UNSPEC };
	int twins[2], client, server;

	enter_new_network();
	for (int i = 0; i < 2; i++) {
		twins[i] = socket(AF_INET, SOCK_STREAM);
		expect_option(twins[i], SOL_SOCKET, SO_REUSEPORT, 1);
		EXPECT_OK(bind(twins[i], &address));
		EXPECT_OK(sys(listen, twins[i], 2));
	}
	client = socket(AF_INET, SOCK_STREAM);
	EXPECT_OK(connect(client, &address));
	EXPECT_OK(connect(client, &nobody));
	EXPECT_OK(close(twins[0]) | close(twins[1]));

	/* The second client has a cookie, and its data comes with its SYN. */
	EXPECT_OK(write_file("/proc/sys/net/ipv4/tcp_fastopen", "3"));
	twins[0] = bound(SOCK_STREAM, &address);
	expect_option(twins[0], IPPROTO_TCP, TCP_FASTOPEN, 2);
	for (int i = 0; i < 2; i++) {
		client = socket(AF_INET, SOCK_STREAM);
		EXPECT_EQ(sys(sendto, client, "early", 5, MSG_FASTOPEN, &address, sizeof(address)), 5);
		server = MUST(sys(accept4, twins[0]));
		EXPECT_STR(read_text(server), "early");
		EXPECT_OK(close(client) | close(server));
	}
	EXPECT_EQ(strlen(read_file("/proc/sys/net/ipv4/tcp_fastopen_key")), 36);
}
