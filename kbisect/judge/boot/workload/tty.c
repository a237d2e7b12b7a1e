/* Pseudo-terminals, the line discipline, job control and the console's port. */
#include <linux/poll.h>
#include <linux/serial.h>
#include <linux/termios.h>
#include <linux/tty.h>

#include "check.h"

static int master, slave;
static struct termios mode;

static void open_pty(void)
{
	int unlocked = 0, number;

	master = MUST(open("/dev/ptmx", O_RDWR | O_NOCTTY));
	EXPECT_OK(ioctl(master, TIOCGPTN, &number));
	EXPECT_EQ(open(format("/dev/pts/%d", number), O_RDWR), -EIO);
	EXPECT_OK(ioctl(master, TIOCSPTLCK, &unlocked));
	slave = MUST(ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY));
	EXPECT_EQ(fstat(slave)->stx_rdev_minor, number);
	EXPECT_EQ(field(read_fdinfo(master), "tty-index:"), number);
	EXPECT_OK(ioctl(slave, TCGETS, &mode));
}

/* Output reaches the other side through a workqueue, perhaps in pieces. */
static char *receive(int fd, long len)
{
	static char text[128];

	for (long got = 0, n; got < len; got += n) {
		n = MUST(read(fd, text + got, len - got));
		EXPECT(n > 0);
	}
	text[len] = '\0';
	return text;
}

#define EXPECT_OUTPUT(fd, text)	EXPECT_STR(receive(fd, sizeof(text) - 1), text)

CHECK("tty-editing")
{
	int queued;

	open_pty();
	EXPECT_EQ(mode.c_lflag, ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN);
	EXPECT_OK(put(master, "ab\177c\r"));
	EXPECT_STR(read_text(slave), "ac\n");
	EXPECT_OUTPUT(master, "ab\b \bc\r\n");

	/* ^U kills the line, ^W a word; ^V quotes, and ^D ends the line. */
	EXPECT_OK(put(master, "x\025a bc\027\026\003\004"));
	EXPECT_STR(read_text(slave), "a \003");
	EXPECT_OUTPUT(master, "x\b \ba bc\b \b\b \b^\b^C");
	EXPECT_OK(put(master, "\t\177z\022\n\004"));
	EXPECT_OUTPUT(master, "\t\b\b\b\bz^R\r\nz\r\n");
	EXPECT_OK(ioctl(slave, FIONREAD, &queued));
	EXPECT_EQ(queued, 2);
	EXPECT_STR(read_text(slave), "z\n");
	EXPECT_STR(read_text(slave), "");

	mode.c_oflag |= XTABS | OLCUC;
	EXPECT_OK(ioctl(slave, TCSETSW, &mode));
	EXPECT_OK(put(slave, "abc\td\n"));
	EXPECT_OUTPUT(master, "ABC     D\r\n");
}

CHECK("tty-raw")
{
	char *buf = map(3, PROT_RW, MAP_ANON, -1);
	struct termios2 speed;
	struct termio old;
	int on = 1, ldisc = N_NULL, pid;

	open_pty();
	mode.c_iflag = mode.c_oflag = mode.c_lflag = 0;
	EXPECT_OK(ioctl(slave, TCSETSF, &mode));
	EXPECT_OK(ioctl(slave, TCGETA, &old));
	EXPECT(old.c_lflag == 0 && old.c_cflag == (unsigned short)mode.c_cflag);
	EXPECT_OK(ioctl(slave, TCSETA, &old));
	EXPECT_OK(ioctl(slave, TCGETS2, &speed));
	EXPECT_EQ(speed.c_ospeed, 38400);
	speed.c_cflag = (speed.c_cflag & ~CBAUD) | B9600;
	EXPECT_OK(ioctl(slave, TCSETS2, &speed));
	EXPECT_OK(ioctl(slave, TCGETS2, &speed));
	EXPECT(speed.c_ispeed == 9600 && speed.c_ospeed == 9600);

	/* More than the line discipline's buffer holds. */
	pid = SPAWN(fill(buf, 6000, 6); EXPECT_EQ(write(master, buf, 6000), 6000));
	EXPECT_EQ(wait_for_input(slave), POLLIN);
	for (long got = 0; got < 6000;)
		got += MUST(read(slave, buf + got, 6000 - got));
	EXPECT(filled(buf, 6000, 6));
	EXPECT_EQ(wait_for(pid), EXITED(0));

	mode.c_cc[VMIN] = 0;
	mode.c_cc[VTIME] = 1;
	EXPECT_OK(ioctl(slave, TCSETS, &mode));
	EXPECT_STR(read_text(slave), "");

	EXPECT_OK(ioctl(slave, FIONBIO, &on));
	EXPECT_OK(ioctl(master, TIOCPKT, &on));
	EXPECT_OK(ioctl(slave, TCXONC, TCOOFF));
	EXPECT_EQ(put(slave, "held"), -EAGAIN);
	EXPECT_EQ(*read_text(master), TIOCPKT_STOP);
	EXPECT_OK(ioctl(slave, TCXONC, TCOON));
	EXPECT_OK(ioctl(slave, TCFLSH, TCIOFLUSH));
	EXPECT_EQ(*read_text(master), TIOCPKT_START | TIOCPKT_FLUSHREAD | TIOCPKT_FLUSHWRITE);

	EXPECT_OK(ioctl(slave, TIOCSETD, &ldisc));
	EXPECT_OK(ioctl(slave, TIOCGETD, &on));
	EXPECT_EQ(on, N_NULL);
	EXPECT_EQ(put(slave, "x"), -EOPNOTSUPP);
	EXPECT_EQ(read(slave, buf, 1), -EOPNOTSUPP);
}

CHECK("tty-job-control")
{
	struct winsize size = { 24, 80 }, got;
	int self = MUST(sys(setsid)), id, pid;

	open_pty();
	block_signals(SIGBIT(SIGINT) | SIGBIT(SIGWINCH) | SIGBIT(SIGHUP) | SIGBIT(SIGTTOU));
	EXPECT_EQ(open("/dev/tty", O_RDWR), -ENXIO);
	EXPECT_OK(ioctl(slave, TIOCSCTTY, 0));
	EXPECT_OK(ioctl(MUST(open("/dev/tty", O_RDWR)), TIOCGSID, &id));
	EXPECT_EQ(id, self);
	EXPECT_EQ(column(read_file("/proc/self/stat"), 8), self);
	EXPECT_OK(ioctl(master, TIOCSWINSZ, &size));
	EXPECT(pending_signals() == SIGBIT(SIGWINCH));
	EXPECT_OK(ioctl(slave, TIOCGWINSZ, &got));
	EXPECT_OK(memcmp(&got, &size, sizeof(size)));
	EXPECT_OK(put(master, "lost\003"));
	EXPECT_EQ(take_signal(SIGINT)->si_code, SI_KERNEL);

	/* A reader in the background stops until it is given the terminal. */
	pid = SPAWN(EXPECT_OK(sys(setpgid, 0, 0)); EXPECT_STR(read_text(slave), "go\n"));
	EXPECT_EQ(wait_for(pid), STOPPED(SIGTTIN));
	EXPECT_OK(ioctl(slave, TIOCSPGRP, &pid));
	EXPECT_OK(ioctl(slave, TIOCGPGRP, &id));
	EXPECT_EQ(id, pid);
	EXPECT_OK(sys(kill, pid, SIGCONT));
	EXPECT_OK(put(master, "go\n"));
	EXPECT_EQ(wait_for(pid), EXITED(0));

	EXPECT_OK(close(master));
	take_signal(SIGHUP);
	EXPECT_STR(read_text(slave), "");
	EXPECT_EQ(put(slave, "x"), -EIO);
	EXPECT_EQ(ioctl(slave, TCGETS, &mode), -EIO);
	EXPECT_EQ(wait_for_input(slave), POLLIN | POLLERR | POLLHUP);
	EXPECT_EQ(count_entries("/dev/pts"), 1);
}

static long port_attribute(const char *name)
{
	u32 dev;

	EXPECT_OK(ioctl(1, TIOCGDEV, &dev));
	return atol(read_file(format("/sys/dev/char/%d:%d/%s", dev >> 8, dev & 0xff, name)));
}

/* Changes nothing on the line, which carries our report. */
CHECK("serial-port")
{
	struct serial_icounter_struct counts;
	struct serial_struct port;
	int lines, dtr = TIOCM_DTR, queued = -1;
	struct termios again;

	EXPECT_OK(ioctl(1, TIOCGSERIAL, &port));
	EXPECT_EQ(port_attribute("type"), port.type);
	EXPECT_EQ(port_attribute("line"), port.line);
	EXPECT_EQ(port_attribute("irq"), port.irq);
	EXPECT_EQ(port_attribute("uartclk"), port.baud_base * 16);
	EXPECT_EQ(port_attribute("xmit_fifo_size"), port.xmit_fifo_size);
	EXPECT_EQ(port_attribute("close_delay"), 50);
	EXPECT_EQ(port_attribute("closing_wait"), 3000);
	EXPECT_OK(ioctl(1, TIOCGICOUNT, &counts));
	EXPECT_GE(counts.tx, sizeof("kbisect: start"));
	EXPECT_OK(ioctl(1, TIOCOUTQ, &queued));
	EXPECT_EQ(queued, 0);
	EXPECT_OK(ioctl(1, TIOCMBIS, &dtr));
	EXPECT_OK(ioctl(1, TIOCMGET, &lines));
	EXPECT_OK(ioctl(1, TCFLSH, TCIOFLUSH));

	EXPECT_OK(ioctl(1, TCGETS, &mode));
	mode.c_iflag ^= IGNPAR;
	EXPECT_OK(ioctl(1, TCSETSW, &mode));
	EXPECT_OK(ioctl(MUST(open("/dev/console", O_RDWR)), TCGETS, &again));
	EXPECT_OK(memcmp(&again, &mode, sizeof(mode)));
}
