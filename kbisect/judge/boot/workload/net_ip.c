/* UDP, ICMP and raw IP over the loopback device, and the ioctls that set a network up. */
#include "net.h"

#include <linux/errqueue.h>
#include <linux/icmp.h>
#include <linux/if_arp.h>
#include <linux/ip.h>
#include <linux/net_tstamp.h>
#include <linux/route.h>
#include <linux/udp.h>

/* <linux/ethtool.h> needs more of a C library than we have. */
enum { ETHTOOL_GLINK = 0xa, ETHTOOL_GGSO = 0x23, ETHTOOL_SGSO };

static void set_mtu(int fd, int mtu)
{
	struct ifreq device = { .ifr_name = "lo", .ifr_mtu = mtu };

	EXPECT_OK(ioctl(fd, SIOCSIFMTU, &device));
	device.ifr_mtu = 0;
	EXPECT_OK(ioctl(fd, SIOCGIFMTU, &device));
	EXPECT_EQ(device.ifr_mtu, mtu);
}

CHECK_WITH("udp", INET)
{
	struct sockaddr_in address, from;
	int in, out, size = sizeof(from), waiting;
	char buf[5000];

	enter_new_network();
	in = bound(SOCK_DGRAM, &address);
	out = socket(AF_INET, SOCK_DGRAM);
	EXPECT_EQ(put(out, "x"), -EDESTADDRREQ);
	EXPECT_EQ(send_to(out, "first", 5, &address), 5);
	EXPECT_EQ(wait_for_input(in), POLLIN);
	EXPECT_OK(ioctl(in, SIOCINQ, &waiting));
	EXPECT_EQ(waiting, 5);
	EXPECT_EQ(sys(recvfrom, in, buf, 2, MSG_TRUNC, &from, &size), 5);
	EXPECT_EQ(send_to(in, "back", 4, &from), 4);
	EXPECT_STR(read_text(out), "back");
	EXPECT_HAS(read_file("/proc/net/udp"), " 0100007F:");

	EXPECT_OK(connect(out, &address));
	EXPECT_EQ(send(out, "one ", 4, MSG_MORE), 4);
	EXPECT_OK(put(out, "packet"));
	EXPECT_STR(read_text(in), "one packet");
	expect_option(out, IPPROTO_IP, IP_TTL, 7);
	expect_option(out, IPPROTO_IP, IP_TOS, 0x10);
	expect_option(in, IPPROTO_IP, IP_RECVTTL, 1);
	expect_option(in, IPPROTO_IP, IP_PKTINFO, 1);
	expect_option(in, SOL_SOCKET, SO_TIMESTAMPING_NEW, SOF_TIMESTAMPING_SOFTWARE);
	EXPECT_OK(put(out, "x"));
	EXPECT_EQ(*receive_control(in, MSG_PEEK, IPPROTO_IP, IP_TTL), 7);
	EXPECT_EQ(*receive_control(in, 0, IPPROTO_IP, IP_PKTINFO), LOOPBACK_INDEX);

	/* Cut into datagrams by UDP, then into fragments by IP, with an option in each. */
	fill(buf, sizeof(buf), 5);
	expect_option(out, IPPROTO_UDP, UDP_SEGMENT, 1000);
	EXPECT_EQ(write(out, buf, 2500), 2500);
	EXPECT_EQ(read(in, buf, 2500), 1000);
	EXPECT_EQ(read(in, buf + 1000, 2500) + read(in, buf + 2000, 2500), 1500);
	set_option(out, IPPROTO_UDP, UDP_SEGMENT, 0);
	set_mtu(out, 1300);
	EXPECT_OK(sys(setsockopt, out, IPPROTO_IP, IP_OPTIONS, "\1\7\7\4\0\0\0", 8));
	EXPECT_EQ(write(out, buf, sizeof(buf)), sizeof(buf));
	EXPECT_EQ(read(in, memset(buf, 0, sizeof(buf)), sizeof(buf)), sizeof(buf));
	EXPECT(filled(buf, sizeof(buf), 5));
	EXPECT_GE(statistic("/proc/net/snmp", "Ip:", "ReasmOKs"), 1);
	expect_option(out, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
	EXPECT_EQ(write(out, buf, sizeof(buf)), -EMSGSIZE);
	set_mtu(out, 65536);

	expect_option(out, IPPROTO_IP, IP_RECVERR, 1);
	EXPECT_OK(close(in));
	EXPECT_OK(put(out, "nobody"));
	EXPECT_EQ(wait_for_input(out), POLLERR);
	EXPECT_EQ(*receive_control(out, MSG_ERRQUEUE, IPPROTO_IP, IP_RECVERR), ECONNREFUSED);
}

CHECK_WITH("multicast", "/proc/net/igmp")
{
	struct sockaddr_in group = { AF_INET, htons(7001), { htonl(0xef010203) } };
	struct ip_mreqn member = { group.sin_addr, .imr_ifindex = LOOPBACK_INDEX };
	struct ip_mreq_source source = { group.sin_addr.s_addr, LOCALHOST, htonl(0x0a000001) };
	int in[2], out;

	enter_new_network();
	for (int i = 0; i < 2; i++) {
		in[i] = socket(AF_INET, SOCK_DGRAM);
		set_option(in[i], SOL_SOCKET, SO_REUSEADDR, 1);
		EXPECT_OK(bind(in[i], &group));
		EXPECT_OK(set_struct(in[i], IPPROTO_IP, IP_ADD_MEMBERSHIP, &member));
	}
	EXPECT_EQ(set_struct(in[0], IPPROTO_IP, IP_ADD_MEMBERSHIP, &member), -EADDRINUSE);
	EXPECT_OK(set_struct(in[0], IPPROTO_IP, IP_BLOCK_SOURCE, &source));
	EXPECT_HAS(read_file("/proc/net/igmp"), "030201EF     2 ");
	EXPECT_HAS(read_file("/proc/net/mcfilter"), "0xef010203 0x0a000001");
	out = socket(AF_INET, SOCK_DGRAM);
	EXPECT_OK(set_struct(out, IPPROTO_IP, IP_MULTICAST_IF, &member));
	EXPECT_EQ(send_to(out, "to all", 6, &group), 6);
	EXPECT_STR(read_text(in[0]), "to all");
	EXPECT_STR(read_text(in[1]), "to all");
	EXPECT_OK(set_struct(in[0], IPPROTO_IP, IP_UNBLOCK_SOURCE, &source));
	EXPECT_OK(set_struct(in[0], IPPROTO_IP, IP_DROP_MEMBERSHIP, &member));
}

CHECK_WITH("icmp", INET)
{
	struct sockaddr_in host = { AF_INET, 0, { LOCALHOST } };
	struct { struct icmphdr header; char text[8]; } echo = { { ICMP_ECHO }, "ping" };
	struct { struct iphdr ip; char text[8]; } packet = {
		{ .version = 4, .ihl = 5, .ttl = 9, .protocol = 253, .daddr = LOCALHOST }, "raw",
	};
	int raw, ping, own;

	enter_new_network();
	EXPECT_OK(write_file("/proc/sys/net/ipv4/ping_group_range", "0 5"));
	raw = socket(AF_INET, SOCK_RAW, IPPROTO_ICMP);
	ping = socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP);
	expect_option(raw, IPPROTO_RAW, ICMP_FILTER, 1 << ICMP_ECHO);
	EXPECT_OK(bind(raw, &host) | bind(ping, &host));
	EXPECT_EQ(send_to(ping, &echo, sizeof(echo), &host), sizeof(echo));
	EXPECT_EQ(read(ping, memset(&echo, 1, sizeof(echo)), sizeof(echo)), sizeof(echo));
	EXPECT(echo.header.type == ICMP_ECHOREPLY && streq(echo.text, "ping"));
	EXPECT_EQ(recv(raw, NULL, 0, MSG_TRUNC), sizeof(packet.ip) + sizeof(echo));
	EXPECT_HAS(read_file("/proc/net/icmp"), " 0100007F:");
	EXPECT_HAS(read_file("/proc/net/raw"), " 0100007F:0001 ");

	own = socket(AF_INET, SOCK_RAW, 253);
	EXPECT_EQ(send_to(socket(AF_INET, SOCK_RAW, IPPROTO_RAW), &packet, sizeof(packet), &host),
		  sizeof(packet));
	EXPECT_EQ(read(own, &packet, sizeof(packet)), sizeof(packet));
	EXPECT(packet.ip.saddr == LOCALHOST && packet.ip.tot_len == htons(sizeof(packet)));
	EXPECT_EQ(send_to(own, "body", 4, &host), 4);
	EXPECT_EQ(read(own, &packet, sizeof(packet)), sizeof(packet.ip) + 4);
	EXPECT(packet.ip.protocol == 253 && skip_prefix(packet.text, "body"));
}

static void set_address(struct sockaddr *where, u32 address)
{
	struct sockaddr_in in = { AF_INET, 0, { htonl(address) } };

	memcpy(where, &in, sizeof(in));
}

CHECK_WITH("net-ioctls", INET)
{
	struct ifreq device = { .ifr_name = "lo:1" }, all[4];
	struct ifconf list = { sizeof(all), { .ifcu_req = all } };
	struct rtentry route = { .rt_flags = RTF_UP, .rt_dev = "lo" };
	struct arpreq arp = { .arp_ha = { ARPHRD_LOOPBACK }, .arp_flags = ATF_PERM, .arp_dev = "lo" };
	struct { u32 command, data; } link = { ETHTOOL_GLINK }, offload = { ETHTOOL_SGSO, 0 };
	int fd;

	enter_new_network();
	fd = socket(AF_INET, SOCK_DGRAM);
	set_address(&device.ifr_addr, 0x0a010001);
	EXPECT_OK(ioctl(fd, SIOCSIFADDR, &device));
	EXPECT_OK(ioctl(fd, SIOCGIFCONF, &list));
	EXPECT_EQ(list.ifc_len, 2 * sizeof(device));
	EXPECT_STR(all[1].ifr_name, "lo:1");
	EXPECT_HAS(read_file("/proc/net/fib_trie"), "|-- 10.1.0.1\n");
	EXPECT_HAS(read_file("/proc/net/fib_triestat"), "Leaves:");

	set_address(&route.rt_dst, 0xc0a80700);
	set_address(&route.rt_genmask, 0xffffff00);
	EXPECT_OK(ioctl(fd, SIOCADDRT, &route));
	EXPECT_EQ(ioctl(fd, SIOCADDRT, &route), -EEXIST);
	EXPECT_HAS(read_file("/proc/net/route"), "lo\t0007A8C0\t00000000\t0001\t");
	set_address(&arp.arp_pa, 0xc0a80702);
	EXPECT_OK(ioctl(fd, SIOCSARP, &arp));
	/* The loopback device keeps one entry for all addresses. */
	set_address(&arp.arp_pa, 0);
	EXPECT_OK(ioctl(fd, SIOCGARP, &arp));
	EXPECT_EQ(arp.arp_flags, ATF_PERM | ATF_COM);
	EXPECT_HAS(read_file("/proc/net/arp"), " lo\n");
	EXPECT_OK(ioctl(fd, SIOCDARP, &arp));
	EXPECT_OK(ioctl(fd, SIOCDELRT, &route));
	device.ifr_flags = 0;
	EXPECT_OK(ioctl(fd, SIOCSIFFLAGS, &device));

	device = (struct ifreq){ .ifr_ifindex = LOOPBACK_INDEX };
	EXPECT_OK(ioctl(fd, SIOCGIFNAME, &device));
	EXPECT_STR(device.ifr_name, "lo");
	EXPECT_OK(ioctl(fd, SIOCGIFHWADDR, &device));
	EXPECT_EQ(device.ifr_hwaddr.sa_family, ARPHRD_LOOPBACK);
	device.ifr_data = &link;
	EXPECT_OK(ioctl(fd, SIOCETHTOOL, &device));
	EXPECT_EQ(link.data, 1);
	device.ifr_data = &offload;
	EXPECT_OK(ioctl(fd, SIOCETHTOOL, &device));
	offload.command = ETHTOOL_GGSO;
	offload.data = 1;
	EXPECT_OK(ioctl(fd, SIOCETHTOOL, &device));
	EXPECT_EQ(offload.data, 0);
	EXPECT_HAS(read_file("/proc/net/dev"), "    lo: ");
	EXPECT_HAS(read_file("/proc/net/ptype"), "0800 ");
}
