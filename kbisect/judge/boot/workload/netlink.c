/* Netlink: routing, the generic controller and uevents; and the modules that watch sockets and packets. */
#include "net.h"

#include <linux/genetlink.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/inet_diag.h>
#include <linux/nexthop.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/un.h>
#include <linux/unix_diag.h>

#define CREATE	(NLM_F_CREATE | NLM_F_EXCL)

static struct {
	struct nlmsghdr header;
	char body[240];
} request, first_answer[16];

#define begin(type, flags, ...)	begin_with(type, flags, &(__VA_ARGS__), sizeof(__VA_ARGS__))

static void begin_with(int type, int flags, const void *fixed, int size)
{
	memset(&request, 0, sizeof(request));
	request.header = (struct nlmsghdr){ NLMSG_SPACE(size), type, NLM_F_REQUEST | NLM_F_ACK | flags };
	memcpy(request.body, fixed, size);
}

static void add(int type, const void *data, int size)
{
	struct rtattr *attribute = (void *)((char *)&request + request.header.nlmsg_len);

	*attribute = (struct rtattr){ RTA_LENGTH(size), type };
	memcpy(RTA_DATA(attribute), data, size);
	request.header.nlmsg_len += RTA_SPACE(size);
}

static void add_u32(int type, u32 value)
{
	add(type, &value, sizeof(value));
}

/* Sends the request, and gives the number of answers or -errno. */
static int ask(int fd)
{
	static u32 buf[4096];
	int answers = 0;

	EXPECT_EQ(write(fd, &request, request.header.nlmsg_len), request.header.nlmsg_len);
	for (;;) {
		long left = MUST(read(fd, buf, sizeof(buf)));

		for (struct nlmsghdr *one = (void *)buf; NLMSG_OK(one, left); one = NLMSG_NEXT(one, left)) {
			if (one->nlmsg_type == NLMSG_ERROR || one->nlmsg_type == NLMSG_DONE)
				return *(int *)NLMSG_DATA(one) ?: answers;
			if (!answers++ && one->nlmsg_len <= sizeof(first_answer))
				memcpy(first_answer, one, one->nlmsg_len);
		}
	}
}

/* Of the first answer, whose attributes follow a struct of @fixed bytes. */
static void *attribute(int fixed, int type)
{
	struct rtattr *one = (void *)(first_answer->body + NLMSG_ALIGN(fixed));
	long left = first_answer->header.nlmsg_len - NLMSG_SPACE(fixed);

	for (; RTA_OK(one, left); one = RTA_NEXT(one, left))
		if (one->rta_type == type)
			return RTA_DATA(one);
	fail("netlink's answer to a request of type %d lacks attribute %d", request.header.nlmsg_type, type);
}

static int dump(int fd, int type, int family)
{
	begin(type, NLM_F_DUMP, (struct ifinfomsg){ family });
	return ask(fd);
}

/* The same request again, to take back what it made. */
static void undo(int fd, int type)
{
	request.header.nlmsg_type = type;
	request.header.nlmsg_flags &= ~CREATE;
	EXPECT_OK(ask(fd));
	EXPECT(ask(fd) < 0);
}

CHECK_WITH("netlink-links", INET)
{
	struct sockaddr_nl groups = { AF_NETLINK, .nl_groups = RTMGRP_IPV4_IFADDR };
	struct ifinfomsg lo = { .ifi_index = LOOPBACK_INDEX };
	int fd, watcher;

	enter_new_network();
	fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
	watcher = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
	EXPECT_OK(bind(watcher, &groups));
	expect_option(fd, SOL_NETLINK, NETLINK_EXT_ACK, 1);
	EXPECT_GE(dump(fd, RTM_GETLINK, AF_UNSPEC), 1);
	EXPECT_STR(attribute(sizeof(lo), IFLA_IFNAME), "lo");
	begin(RTM_SETLINK, 0, lo);
	add_u32(IFLA_TXQLEN, 77);
	add(IFLA_IFALIAS, "alias", 5);
	EXPECT_OK(ask(fd));
	begin(RTM_GETLINK, 0, lo);
	EXPECT_EQ(ask(fd), 1);
	EXPECT_EQ(*(u32 *)attribute(sizeof(lo), IFLA_TXQLEN), 77);
	EXPECT_STR(attribute(sizeof(lo), IFLA_IFALIAS), "alias");
	begin(RTM_NEWLINK, 0, lo);
	add(IFLA_MTU, "", 1);
	EXPECT_EQ(ask(fd), -ERANGE);
	begin(RTM_GETSTATS, 0, (struct if_stats_msg){ .ifindex = LOOPBACK_INDEX, .filter_mask = 1 });
	EXPECT_EQ(ask(fd), 1);
	EXPECT_GE(dump(fd, RTM_GETNETCONF, AF_INET), 3);
	EXPECT_GE(dump(fd, RTM_GETNEIGHTBL, AF_INET), 2);

	EXPECT_EQ(dump(fd, RTM_GETADDR, AF_INET), 1);
	begin(RTM_NEWADDR, CREATE, (struct ifaddrmsg){ AF_INET, 24, .ifa_index = LOOPBACK_INDEX });
	add_u32(IFA_LOCAL, htonl(0x0a020001));
	EXPECT_OK(ask(fd));
	EXPECT_EQ(ask(fd), -EEXIST);
	undo(fd, RTM_DELADDR);
	MUST(read(watcher, first_answer, sizeof(first_answer)));
	EXPECT_EQ(first_answer->header.nlmsg_type, RTM_NEWADDR);
	EXPECT_EQ(*(u32 *)attribute(sizeof(struct ifaddrmsg), IFA_LOCAL), htonl(0x0a020001));
	EXPECT_HAS(read_file("/proc/net/netlink"), " 00000010 ");
}

static void begin_route(int type, int flags, u32 to, int bits)
{
	begin(type, flags, (struct rtmsg){
		AF_INET, bits, .rtm_table = RT_TABLE_MAIN, .rtm_scope = RT_SCOPE_LINK, .rtm_type = RTN_UNICAST,
	});
	add_u32(RTA_DST, htonl(to));
}

CHECK_WITH("netlink-routes", INET)
{
	int fd, before;

	enter_new_network();
	fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
	before = dump(fd, RTM_GETROUTE, AF_INET);
	/* Enough for the trie to grow and shrink. */
	for (int i = 0; i < 12; i++) {
		begin_route(RTM_NEWROUTE, CREATE, 0x0b000000 + (i * i << 8), 24);
		add_u32(RTA_OIF, LOOPBACK_INDEX);
		EXPECT_OK(ask(fd));
	}
	EXPECT_EQ(dump(fd, RTM_GETROUTE, AF_INET), before + 12);
	for (int i = 0; i < 12; i++) {
		begin_route(RTM_GETROUTE, 0, 0x0b000005 + (i << 8), 32);
		EXPECT_EQ(ask(fd), i < 2 || i == 4 || i == 9 ? 1 : -ENETUNREACH);
	}
	for (int i = 0; i < 12; i++) {
		begin_route(RTM_DELROUTE, 0, 0x0b000000 + (i * i << 8), 24);
		EXPECT_OK(ask(fd));
	}
	EXPECT_EQ(dump(fd, RTM_GETROUTE, AF_INET), before);

	begin(RTM_NEWNEXTHOP, CREATE, (struct nhmsg){ AF_INET });
	add_u32(NHA_ID, 5);
	add_u32(NHA_OIF, LOOPBACK_INDEX);
	EXPECT_OK(ask(fd));
	begin(RTM_NEWNEXTHOP, CREATE, (struct nhmsg){});
	add_u32(NHA_ID, 6);
	add(NHA_GROUP, &(struct nexthop_grp){ 5 }, sizeof(struct nexthop_grp));
	EXPECT_OK(ask(fd));
	begin_route(RTM_NEWROUTE, CREATE, 0x0c000000, 8);
	add_u32(RTA_NH_ID, 5);
	EXPECT_OK(ask(fd));
	begin(RTM_GETNEXTHOP, NLM_F_DUMP, (struct nhmsg){});
	EXPECT_EQ(ask(fd), 2);
	/* A route goes with its next hop. */
	begin(RTM_DELNEXTHOP, 0, (struct nhmsg){});
	add_u32(NHA_ID, 5);
	EXPECT_OK(ask(fd));
	EXPECT_EQ(dump(fd, RTM_GETROUTE, AF_INET), before);

	begin(RTM_NEWNEIGH, NLM_F_CREATE, (struct ndmsg){
		AF_INET, .ndm_ifindex = LOOPBACK_INDEX, .ndm_flags = NTF_PROXY,
	});
	add_u32(NDA_DST, htonl(0x0a030001));
	EXPECT_OK(ask(fd));
	undo(fd, RTM_DELNEIGH);
	EXPECT_GE(dump(fd, RTM_GETNEIGH, AF_INET), 0);
}

CHECK_WITH("netlink-generic", "/proc/net/netlink")
{
	struct sockaddr_nl kernel_events = { AF_NETLINK, .nl_groups = 1 };
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_GENERIC);
	int events = socket(AF_NETLINK, SOCK_DGRAM, NETLINK_KOBJECT_UEVENT);

	begin(GENL_ID_CTRL, 0, (struct genlmsghdr){ CTRL_CMD_GETFAMILY });
	add(CTRL_ATTR_FAMILY_NAME, "nlctrl", 7);
	EXPECT_EQ(ask(fd), 1);
	EXPECT_EQ(*(__u16 *)attribute(GENL_HDRLEN, CTRL_ATTR_FAMILY_ID), GENL_ID_CTRL);
	begin(GENL_ID_CTRL, NLM_F_DUMP, (struct genlmsghdr){ CTRL_CMD_GETFAMILY });
	EXPECT_GE(ask(fd), 1);
	begin(GENL_ID_CTRL, NLM_F_DUMP, (struct genlmsghdr){ CTRL_CMD_GETPOLICY });
	add(CTRL_ATTR_FAMILY_NAME, "nlctrl", 7);
	EXPECT_GE(ask(fd), 3);

	EXPECT_OK(bind(events, &kernel_events));
	EXPECT_OK(write_file("/sys/class/mem/null/uevent", "change"));
	while (!streq(read_text(events), "change@/devices/virtual/mem/null"))
		;
}

EXERCISE("unix_diag")
{
	struct sockaddr_un address = { AF_UNIX, "listener" };
	int listener = socket(AF_UNIX, SOCK_STREAM), fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG);

	EXPECT_OK(bind(listener, &address));
	EXPECT_OK(sys(listen, listener, 3));
	begin(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, (struct unix_diag_req){
		AF_UNIX, .udiag_states = 1 << 10, .udiag_show = -1,
	});
	EXPECT_EQ(ask(fd), 1);
	EXPECT_STR(attribute(sizeof(struct unix_diag_msg), UNIX_DIAG_NAME), "listener");
	EXPECT_EQ(((u32 *)attribute(sizeof(struct unix_diag_msg), UNIX_DIAG_RQLEN))[1], 3);
}

EXERCISE("tcp_diag")
{
	struct inet_diag_msg *answer = (void *)first_answer->body;
	struct inet_diag_req_v2 wanted = { AF_INET, IPPROTO_TCP, -1, .idiag_states = 1 << 10 | 1 << 1 };
	struct sockaddr_in address;
	int fd, pair[2];

	enter_new_network();
	fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG);
	connect_pair(bound(SOCK_STREAM, &address), &address, pair);
	begin(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, wanted);
	EXPECT_EQ(ask(fd), 3);
	EXPECT_EQ(answer->id.idiag_sport, address.sin_port);
	wanted.id = answer->id;
	begin(SOCK_DIAG_BY_FAMILY, 0, wanted);
	EXPECT_EQ(ask(fd), 1);
	EXPECT_EQ(answer->idiag_wqueue, 4);
}

EXERCISE("af_packet")
{
	struct sockaddr_ll link = { AF_PACKET, htons(ETH_P_802_EX1), LOOPBACK_INDEX, .sll_halen = ETH_ALEN };
	struct tpacket_req shape = { PAGE, 1, PAGE / 2, 2 };
	struct packet_mreq everything = { LOOPBACK_INDEX, PACKET_MR_PROMISC };
	struct tpacket2_hdr *ring;
	int plain, ringed;

	enter_new_network();
	plain = socket(AF_PACKET, SOCK_DGRAM);
	ringed = socket(AF_PACKET, SOCK_RAW);
	expect_option(ringed, SOL_PACKET, PACKET_VERSION, TPACKET_V2);
	EXPECT_OK(set_struct(ringed, SOL_PACKET, PACKET_RX_RING, &shape));
	EXPECT_OK(set_struct(ringed, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &everything));
	ring = (void *)map(1, PROT_RW, MAP_SHARED, ringed);
	EXPECT_OK(bind(plain, &link) | bind(ringed, &link));
	EXPECT_EQ(send_to(plain, "frame", 6, &link), 6);
	EXPECT_STR(read_text(plain), "frame");
	EXPECT_EQ(wait_for_input(ringed), POLLIN);
	EXPECT_EQ(ring->tp_len, ETH_HLEN + 6);
	EXPECT_STR((char *)ring + ring->tp_net, "frame");
	EXPECT_EQ(get_option(plain, SOL_PACKET, PACKET_STATISTICS), 1);
	EXPECT_HAS(read_file("/proc/net/packet"), " 88b5 ");
}
