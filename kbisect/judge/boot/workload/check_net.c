/* Steps that the network checks share. */
#include "net.h"

/* With the loopback device up. A kernel without network namespaces has only its one network. */
void enter_new_network(void)
{
	struct ifreq device = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int fd;

	if (!access("/proc/self/ns/net", 0))
		EXPECT_OK(sys(unshare, CLONE_NEWNET));
	fd = socket(AF_INET, SOCK_DGRAM);
	EXPECT_OK(ioctl(fd, SIOCSIFFLAGS, &device));
	EXPECT_OK(close(fd));
}

void set_option(int fd, int level, int name, int value)
{
	expect_eq(format("setsockopt(%d, %d)", level, name), set_struct(fd, level, name, &value), 0);
}

int get_option(int fd, int level, int name)
{
	int value = -1, size = sizeof(value);

	must(format("getsockopt(%d, %d)", level, name), sys(getsockopt, fd, level, name, &value, &size));
	return value;
}

/* Sets it, and reads it back. */
void expect_option(int fd, int level, int name, int value)
{
	int got;

	set_option(fd, level, name, value);
	got = get_option(fd, level, name);
	expect_eq(format("getsockopt(%d, %d)", level, name), got, value);
}

/* A socket on a free port of 127.0.0.1, which listens if it is a stream. */
int bound(int type, struct sockaddr_in *address)
{
	int fd = socket(AF_INET, type), size = sizeof(*address);

	*address = (struct sockaddr_in){ AF_INET, 0, { LOCALHOST } };
	EXPECT_OK(bind(fd, address));
	EXPECT_OK(sys(getsockname, fd, address, &size));
	EXPECT(address->sin_port && address->sin_addr.s_addr == LOCALHOST);
	if (type == SOCK_STREAM)
		EXPECT_OK(sys(listen, fd, 4));
	return fd;
}

/* The client, then the server. */
void connect_pair(int listener, const struct sockaddr_in *address, int pair[2])
{
	pair[0] = socket(AF_INET, SOCK_STREAM);
	EXPECT_OK(connect(pair[0], address));
	pair[1] = MUST(sys(accept4, listener));
}

/* Receives a message, and gives the data of its control message of this type. */
int *receive_control(int fd, int flags, int level, int type)
{
	static long control[64];
	char data[64];
	struct iovec part = { data, sizeof(data) };
	struct msghdr message = { NULL, 0, &part, 1, control, sizeof(control) };

	MUST(sys(recvmsg, fd, &message, flags));
	for (long at = 0; at < message.control_size;) {
		struct cmsghdr *header = (void *)((char *)control + at);

		if (header->level == level && header->type == type)
			return header->data;
		EXPECT_GE(header->size, sizeof(*header));
		at += (header->size + sizeof(long) - 1) & -sizeof(long);
	}
	fail("no control message of level %d and type %d came", level, type);
}

/* From a file such as /proc/net/snmp, where a line of names precedes each line of values. */
long statistic(const char *path, const char *group, const char *name)
{
	const char *names = EXPECT_HAS(read_file(path), group);
	const char *end = EXPECT_HAS(names, format(" %s ", name));
	int number = 0;

	for (const char *at = names; at < end; at++)
		number += *at == ' ';
	return column(EXPECT_HAS(end, group), number);
}
