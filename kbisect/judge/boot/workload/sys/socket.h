/* What a C library would say of sockets. The kernel's headers ask for it by this name. */
#ifndef SYS_SOCKET_H
#define SYS_SOCKET_H

#include <asm/socket.h>

enum { AF_UNSPEC, AF_UNIX, AF_INET, AF_NETLINK = 16, AF_PACKET };
enum { SOCK_STREAM = 1, SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET = 5 };
enum { SHUT_RD, SHUT_WR, SHUT_RDWR };
enum { SCM_RIGHTS = 1, SCM_CREDENTIALS };
enum { SOL_PACKET = 263, SOL_NETLINK = 270 };
enum {
	MSG_OOB = 1, MSG_PEEK = 2, MSG_TRUNC = 0x20, MSG_DONTWAIT = 0x40, MSG_WAITALL = 0x100,
	MSG_ERRQUEUE = 0x2000, MSG_NOSIGNAL = 0x4000, MSG_MORE = 0x8000, MSG_ZEROCOPY = 0x4000000,
};

struct sockaddr {
	unsigned short sa_family;
	char sa_data[14];
};

struct msghdr {
	void *name;
	int name_size;
	struct iovec *parts;
	unsigned long part_count;
	void *control;
	unsigned long control_size;
	int flags;
};

struct cmsghdr {
	unsigned long size;
	int level, type;
	int data[];
};

#endif /* SYS_SOCKET_H */
