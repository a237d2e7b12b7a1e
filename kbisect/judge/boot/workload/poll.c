/* Waiting for descriptors: poll, select, epoll, eventfd and AIO. */
#include <linux/aio_abi.h>
#include <linux/eventpoll.h>
#include <linux/poll.h>

#include "check.h"

#define EFD_SEMAPHORE	1

static long add(int eventfd, u64 count)
{
	return write(eventfd, &count, sizeof(count));
}

static long take(int eventfd)
{
	u64 count;
	long got = read(eventfd, &count, sizeof(count));

	return got == sizeof(count) ? (long)count : got;
}

CHECK("eventfd")
{
	int fd = MUST(sys(eventfd2, 3, O_NONBLOCK)), pid;

	EXPECT_EQ(add(fd, 20), 8);
	EXPECT_HAS(read_fdinfo(fd), "eventfd-count:               17\n");
	EXPECT_EQ(take(fd), 23);
	EXPECT_EQ(take(fd), -EAGAIN);
	EXPECT_EQ(add(fd, -1), -EINVAL);
	EXPECT_EQ(add(fd, -2), 8);
	EXPECT_EQ(add(fd, 1), -EAGAIN);

	fd = MUST(sys(eventfd2, 0, EFD_SEMAPHORE));
	pid = SPAWN(EXPECT_EQ(take(fd), 1));
	wait_until_asleep(pid);
	EXPECT_EQ(add(fd, 2), 8);
	EXPECT_EQ(wait_for(pid), EXITED(0));
	EXPECT_EQ(take(fd), 1);
}

CHECK("poll-select")
{
	timespec brief = { 0, 15 * MSEC };
	unsigned long in, out;
	struct pollfd fds[40];
	int p[2], self = sys(getpid), pid;
	s64 start;

	/* More than poll() keeps on its stack. */
	EXPECT_OK(sys(pipe2, p, 0));
	for (int i = 0; i < ARRAY_SIZE(fds); i++)
		fds[i] = (struct pollfd){ p[0], POLLIN, -1 };
	fds[1].fd = -1;
	fds[2].fd = 99;
	fds[39] = (struct pollfd){ p[1], POLLIN | POLLOUT };
	EXPECT_EQ(sys(ppoll, fds, 40), 2);
	EXPECT(!fds[0].revents && !fds[1].revents && !fds[38].revents);
	EXPECT_EQ(fds[2].revents, POLLNVAL);
	EXPECT_EQ(fds[39].revents, POLLOUT);

	in = out = 1 << p[0] | 1 << p[1];
	EXPECT_EQ(sys(pselect6, p[1] + 1, &in, &out), 1);
	EXPECT(in == 0 && out == 1 << p[1]);
	in = 1 << p[0];
	start = now(CLOCK_MONOTONIC);
	EXPECT_OK(sys(pselect6, p[0] + 1, &in, NULL, NULL, &brief));
	EXPECT(now(CLOCK_MONOTONIC) - start >= 15 * MSEC);
	EXPECT(in == 0 && nanoseconds(&brief) == 0);
	in = 1 << 20;
	EXPECT_EQ(sys(pselect6, 21, &in), -EBADF);

	pid = SPAWN(wait_until_asleep(self); EXPECT_OK(put(p[1], "x")));
	EXPECT_OK(close(p[1]));
	in = 1 << p[0];
	EXPECT_EQ(sys(pselect6, p[0] + 1, &in), 1);
	EXPECT_EQ(in, 1 << p[0]);
	EXPECT_EQ(wait_for(pid), EXITED(0));
	EXPECT_EQ(sys(ppoll, fds, 1), 1);
	EXPECT_EQ(fds[0].revents, POLLIN | POLLHUP);
}

static long watch(int epoll, int op, int fd, u32 events)
{
	struct epoll_event event = { events, 100 + fd };

	return sys(epoll_ctl, epoll, op, fd, &event);
}

/* The one descriptor that is readable, or 0. */
static int readable(int epoll, int timeout)
{
	struct epoll_event events[4];
	int count = MUST(sys(epoll_pwait, epoll, events, 4, timeout));

	if (!count)
		return 0;
	EXPECT_EQ(count, 1);
	EXPECT_EQ(events->events, EPOLLIN);
	return events->data - 100;
}

CHECK_IN_FOLDER("epoll")
{
	int epoll = MUST(sys(epoll_create1)), outer = MUST(sys(epoll_create1));
	int a = MUST(sys(eventfd2)), b = MUST(sys(eventfd2)), self = sys(getpid), pid;
	timespec brief = { 0, MSEC };
	struct epoll_event event;

	EXPECT_OK(watch(epoll, EPOLL_CTL_ADD, a, EPOLLIN));
	EXPECT_OK(watch(epoll, EPOLL_CTL_ADD, b, EPOLLIN | EPOLLET));
	EXPECT_EQ(watch(epoll, EPOLL_CTL_ADD, a, EPOLLIN), -EEXIST);
	EXPECT_EQ(watch(epoll, EPOLL_CTL_ADD, create("file", ""), EPOLLIN), -EPERM);
	EXPECT_HAS(read_fdinfo(epoll), "events: 80000019 ");
	EXPECT_OK(sys(epoll_pwait2, epoll, &event, 1, &brief));

	/* An edge is reported once, and a level until it falls. */
	EXPECT_EQ(add(b, 1), 8);
	EXPECT_EQ(readable(epoll, 0), b);
	EXPECT_EQ(readable(epoll, 0), 0);
	EXPECT_EQ(add(a, 1), 8);
	EXPECT_EQ(readable(epoll, 0), a);
	EXPECT_EQ(readable(epoll, 0), a);
	EXPECT_OK(watch(epoll, EPOLL_CTL_MOD, a, EPOLLIN | EPOLLONESHOT));
	EXPECT_EQ(readable(epoll, 0), a);
	EXPECT_EQ(readable(epoll, 0), 0);
	EXPECT_OK(watch(epoll, EPOLL_CTL_DEL, a, 0));
	EXPECT_EQ(watch(epoll, EPOLL_CTL_MOD, a, EPOLLIN), -ENOENT);

	EXPECT_OK(watch(outer, EPOLL_CTL_ADD, epoll, EPOLLIN));
	EXPECT_EQ(watch(epoll, EPOLL_CTL_ADD, outer, EPOLLIN), -ELOOP);
	EXPECT_OK(watch(epoll, EPOLL_CTL_ADD, a, EPOLLPRI));
	pid = SPAWN(wait_until_asleep(self); EXPECT_EQ(add(b, 1), 8));
	EXPECT_EQ(readable(outer, -1), epoll);
	EXPECT_EQ(wait_for(pid), EXITED(0));
	EXPECT_OK(close(b));
	EXPECT_EQ(readable(outer, 0), 0);
}

static void submit(aio_context_t context, struct iocb *request)
{
	EXPECT_EQ(sys(io_submit, context, 1, &request), 1);
}

static long complete(aio_context_t context, struct iocb *request)
{
	struct io_event event;

	EXPECT_EQ(sys(io_pgetevents, context, 1, 1, &event), 1);
	EXPECT(event.obj == (unsigned long)request && event.data == request->aio_data);
	return event.res;
}

CHECK_IN_FOLDER("aio")
{
	int fd = create("file", "0123"), done = MUST(sys(eventfd2));
	aio_context_t context = 0;
	char buf[8] = "abc";
	struct iocb request = {
		.aio_data = 42, .aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = fd,
		.aio_buf = (unsigned long)buf, .aio_nbytes = 3, .aio_offset = 2,
		.aio_flags = IOCB_FLAG_RESFD, .aio_resfd = done,
	};
	struct iocb poll = {
		.aio_lio_opcode = IOCB_CMD_POLL, .aio_fildes = done, .aio_buf = POLLIN,
	};
	struct iocb sync = { .aio_lio_opcode = IOCB_CMD_FSYNC, .aio_fildes = fd };

	EXPECT_OK(sys(io_setup, 4, &context));
	submit(context, &request);
	EXPECT_EQ(complete(context, &request), 3);
	request.aio_lio_opcode = IOCB_CMD_PREAD;
	request.aio_nbytes = 7;
	request.aio_offset = 1;
	submit(context, &request);
	EXPECT_EQ(complete(context, &request), 4);
	EXPECT_STR(buf, "1abc");
	EXPECT_EQ(take(done), 2);

	submit(context, &sync);
	EXPECT_OK(complete(context, &sync));
	submit(context, &poll);
	EXPECT_EQ(add(done, 1), 8);
	EXPECT_EQ(complete(context, &poll), POLLIN);
	EXPECT_EQ(take(done), 1);
	submit(context, &poll);
	EXPECT_EQ(sys(io_cancel, context, &poll), -EINPROGRESS);
	EXPECT_OK(sys(io_destroy, context));
	EXPECT_EQ(sys(io_destroy, context), -EINVAL);
}
