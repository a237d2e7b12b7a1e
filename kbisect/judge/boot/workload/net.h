/* Steps that the network checks share. */
#ifndef NET_H
#define NET_H

#include <asm/byteorder.h>
#include <linux/if.h>
#include <linux/in.h>
#include <linux/poll.h>
#include <linux/sockios.h>

#include "check.h"

#define htons		__cpu_to_be16
#define htonl		__cpu_to_be32
#define LOCALHOST	htonl(INADDR_LOOPBACK)
#define LOOPBACK_INDEX	1

#define UNIX		"/proc/net/unix"
#define INET		"/proc/net/tcp"

#define socket(...)			MUST(sys(socket, __VA_ARGS__))
#define bind(fd, address)		sys(bind, fd, address, sizeof(*(address)))
#define connect(fd, address)		sys(connect, fd, address, sizeof(*(address)))
#define send(fd, buf, len, flags)	sys(sendto, fd, buf, len, flags)
#define send_to(fd, buf, len, address)	sys(sendto, fd, buf, len, 0, address, sizeof(*(address)))
#define recv(fd, buf, len, flags)	sys(recvfrom, fd, buf, len, flags)
#define set_struct(fd, level, name, p)	sys(setsockopt, fd, level, name, p, sizeof(*(p)))

void enter_new_network(void);
void set_option(int fd, int level, int name, int value);
int get_option(int fd, int level, int name);
void expect_option(int fd, int level, int name, int value);
int bound(int type, struct sockaddr_in *address);
void connect_pair(int listener, const struct sockaddr_in *address, int pair[2]);
int *receive_control(int fd, int flags, int level, int type);
long statistic(const char *path, const char *group, const char *name);

#endif /* NET_H */
