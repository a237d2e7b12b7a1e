/* The memory devices, random numbers and the kernel's log. */
#include <linux/poll.h>
#include <linux/random.h>

#include "check.h"

#define SYSLOG_READ_ALL		3
#define SYSLOG_SIZE_UNREAD	9
#define SYSLOG_SIZE_BUFFER	10

CHECK_IN_FOLDER("memory-devices")
{
	int null = MUST(open("/dev/null", O_RDWR)), full = MUST(open("/dev/full", O_RDWR)), zero;
	char buf[100];
	struct iovec all = { buf, sizeof(buf) };

	EXPECT_EQ(stat("/dev/null")->stx_mode, S_IFCHR | 0666);
	EXPECT_OK(put(null, "gone"));
	EXPECT_EQ(sys(writev, null, &all, 1), sizeof(buf));
	EXPECT_OK(read(null, buf, 1));
	EXPECT_OK(sys(readv, null, &all, 1));
	EXPECT_OK(sys(lseek, null, 5, SEEK_SET));
	EXPECT_EQ(put(full, "x"), -ENOSPC);

	EXPECT_OK(sys(mknodat, AT_FDCWD, "zero", S_IFCHR | 0600, 0x105));
	EXPECT(stat("zero")->stx_rdev_major == 1 && stat("zero")->stx_rdev_minor == 5);
	zero = MUST(open("zero", O_RDWR));
	memset(buf, 1, sizeof(buf));
	EXPECT_EQ(read(zero, buf + 1, 98), 98);
	EXPECT(buf[0] && zeroed(buf + 1, 98) && buf[99]);
	EXPECT(zeroed(map(1, PROT_RW, MAP_PRIVATE, zero), 100));
	EXPECT_OK(unlink("zero"));
	EXPECT_OK(sys(mknodat, AT_FDCWD, "nothing", S_IFCHR | 0600, 0x1ff));
	EXPECT_EQ(open("nothing", O_RDONLY), -ENXIO);
}

/* Of 2048 fair bits, fewer than 768 or more than 1280 are set once in 10^29 tries. */
static void expect_noise(const u8 *buf)
{
	int ones = 0;

	for (int i = 0; i < 2048; i++)
		ones += buf[i >> 3] >> (i & 7) & 1;
	EXPECT(ones >= 768 && ones <= 1280);
	EXPECT(memcmp(buf + 64, buf + 128, 32));
}

CHECK("random")
{
	struct { int bits, size; char seed[32]; } entropy = { 256, 32 };
	int fd = MUST(open("/dev/urandom", O_RDWR));
	u8 a[256] = {}, b[256] = {};
	const char *uuid;

	/* Seed the pool, or the kernel would wait for jitter that a counted clock lacks. */
	EXPECT_OK(ioctl(fd, RNDADDENTROPY, &entropy));
	EXPECT_OK(put(fd, "stir"));
	EXPECT_STR(read_file("/proc/sys/kernel/random/entropy_avail"), "256\n");
	EXPECT_EQ(sys(getrandom, a, sizeof(a), GRND_NONBLOCK), sizeof(a));
	expect_noise(a);
	EXPECT_OK(ioctl(fd, RNDRESEEDCRNG, 0));
	EXPECT_EQ(read(fd, b, sizeof(b)), sizeof(b));
	expect_noise(b);
	EXPECT(memcmp(a, b, 32));
	fd = MUST(open("/dev/random", O_RDONLY));
	EXPECT_EQ(wait_for_input(fd), POLLIN);
	EXPECT_EQ(read(fd, a, sizeof(a)), sizeof(a));
	expect_noise(a);
	EXPECT_EQ(sys(getrandom, a, 1, 0x80), -EINVAL);

	uuid = read_file("/proc/sys/kernel/random/uuid");
	EXPECT(strlen(uuid) == 37 && uuid[8] == '-' && uuid[14] == '4' && uuid[23] == '-');
}

CHECK("kernel-log")
{
	int fd = MUST(open("/dev/kmsg", O_RDWR | O_NONBLOCK));
	const char *record;
	char tail[600] = "";

	EXPECT_HAS(read_text(fd), ";");
	EXPECT_OK(sys(lseek, fd, 0, SEEK_END));
	/* Debug level keeps it off the console, and facility 1 apart from the kernel's. */
	EXPECT_OK(put(fd, "<15>a\tb\n"));
	EXPECT_EQ(wait_for_input(fd), POLLIN);
	do
		record = read_text(fd);
	while (atol(record) < 8);
	EXPECT_EQ(atol(record), 15);
	EXPECT_HAS(record, ";a\\x09b\n");
	EXPECT_GE(sys(syslog, SYSLOG_READ_ALL, tail, sizeof(tail) - 1), 8);
	EXPECT_HAS(EXPECT_HAS(tail, "<15>"), "a\tb\n");
	EXPECT_GE(sys(syslog, SYSLOG_SIZE_BUFFER), 4096);
	EXPECT_GE(sys(syslog, SYSLOG_SIZE_UNREAD), 8);
	EXPECT_EQ(read(MUST(open("/proc/kmsg", O_RDONLY)), tail, 3), 3);
	EXPECT(tail[0] == '<' && tail[2] == '>');
}
