/* Sleeps and timers. A timer may be late by any amount, and never early. */
#include <linux/poll.h>
#include <linux/resource.h>
#include <linux/timerfd.h>

#include "check.h"

#define DAY	86400

typedef struct __kernel_itimerspec itimerspec;

static const itimerspec daily = { { 7, 8 }, { DAY } };

static void expect_daily(const itimerspec *got)
{
	EXPECT(got->it_interval.tv_sec == 7 && got->it_interval.tv_nsec == 8);
	EXPECT(got->it_value.tv_sec > DAY / 2 && got->it_value.tv_sec <= DAY);
}

CHECK("sleep")
{
	static const int clocks[] = { CLOCK_MONOTONIC, CLOCK_REALTIME, CLOCK_BOOTTIME, CLOCK_TAI };
	timespec time;

	for (int i = 0; i < ARRAY_SIZE(clocks); i++) {
		s64 start = now(clocks[i]);

		time = (timespec){ 0, 15 * MSEC };
		EXPECT_OK(sys(clock_nanosleep, clocks[i], 0, &time));
		EXPECT(now(clocks[i]) - start >= 15 * MSEC);
	}

	EXPECT_OK(sys(clock_gettime, CLOCK_REALTIME, &time));
	time.tv_nsec += 25 * MSEC;
	if (time.tv_nsec >= SEC) {
		time.tv_nsec -= SEC;
		time.tv_sec++;
	}
	EXPECT_OK(sys(clock_nanosleep, CLOCK_REALTIME, TIMER_ABSTIME, &time));
	EXPECT(now(CLOCK_REALTIME) >= nanoseconds(&time));
	time.tv_nsec = -1;
	EXPECT_EQ(sys(clock_nanosleep, CLOCK_MONOTONIC, 0, &time), -EINVAL);
}

/* Spins, for the sake of the clocks that count CPU time. */
static siginfo_t *spin_for_signal(int sig)
{
	while (!(pending_signals() & SIGBIT(sig)))
		spin_briefly();
	return take_signal(sig);
}

static void check_timer(int clock)
{
	sigevent_t event = { .sigev_value.sival_int = 77, .sigev_signo = SIGRTMIN };
	itimerspec soon = { { 0, 11 * MSEC }, { 0, 5 * MSEC } }, got;
	siginfo_t *info;
	s64 start;
	int id;

	block_signals(SIGBIT(SIGRTMIN));
	EXPECT_OK(sys(timer_create, clock, &event, &id));
	EXPECT_OK(sys(timer_settime, id, 0, &daily));
	EXPECT_OK(sys(timer_gettime, id, &got));
	expect_daily(&got);

	start = now(clock);
	EXPECT_OK(sys(timer_settime, id, 0, &soon, &got));
	expect_daily(&got);
	info = spin_for_signal(SIGRTMIN);
	EXPECT(now(clock) - start >= 5 * MSEC);
	EXPECT(info->si_code == SI_TIMER && info->si_tid == id && info->si_int == 77);
	EXPECT_EQ(sys(timer_getoverrun, id), info->si_overrun);
	spin_for_signal(SIGRTMIN);
	EXPECT(now(clock) - start >= 16 * MSEC);
	EXPECT_OK(sys(timer_delete, id));
	EXPECT_EQ(sys(timer_gettime, id, &got), -EINVAL);

	/* This one is left for exit to clean up. */
	EXPECT_OK(sys(timer_create, clock, NULL, &id));
	EXPECT_OK(sys(timer_settime, id, 0, &daily));
}

CHECK("posix-timer")
{
	check_timer(CLOCK_MONOTONIC);
}

CHECK("cpu-timer")
{
	set_limit(RLIMIT_CPU, DAY);
	check_timer(CLOCK_PROCESS_CPUTIME_ID);
	check_timer(CLOCK_THREAD_CPUTIME_ID);
}

CHECK("itimers")
{
	static const int signals[] = {
		[ITIMER_REAL] = SIGALRM, [ITIMER_VIRTUAL] = SIGVTALRM, [ITIMER_PROF] = SIGPROF,
	};
	struct __kernel_old_itimerval late = { { 7, 8 }, { DAY } }, soon = { {}, { 0, 5000 } }, got;

	for (int which = 0; which < ARRAY_SIZE(signals); which++) {
		block_signals(SIGBIT(signals[which]));
		EXPECT_OK(sys(setitimer, which, &late));
		EXPECT_OK(sys(setitimer, which, &soon, &got));
		EXPECT(got.it_interval.tv_sec == 7 && got.it_interval.tv_usec == 8);
		EXPECT(got.it_value.tv_sec > DAY / 2 && got.it_value.tv_sec <= DAY);
		EXPECT_EQ(spin_for_signal(signals[which])->si_code, SI_KERNEL);
		EXPECT_OK(sys(getitimer, which, &got));
		EXPECT(zeroed(&got, sizeof(got)));
	}
	EXPECT_EQ(sys(getitimer, 3, &got), -EINVAL);
}

CHECK("timerfd")
{
	itimerspec often = { { 0, 10 * MSEC }, { 0, 10 * MSEC } }, got;
	itimerspec never = { {}, { 1LL << 32 } };
	int fd = MUST(sys(timerfd_create, CLOCK_MONOTONIC));
	timespec pause = { 0, 35 * MSEC }, date;
	s64 start;
	u64 count;

	EXPECT_OK(sys(timerfd_settime, fd, 0, &daily));
	EXPECT_OK(sys(timerfd_gettime, fd, &got));
	expect_daily(&got);
	EXPECT_HAS(read_fdinfo(fd), "it_interval: (7, 8)\n");

	start = now(CLOCK_MONOTONIC);
	EXPECT_OK(sys(timerfd_settime, fd, 0, &often));
	EXPECT_EQ(wait_for_input(fd), POLLIN);
	EXPECT_OK(sys(clock_nanosleep, CLOCK_MONOTONIC, 0, &pause));
	EXPECT_EQ(read(fd, &count, 4), -EINVAL);
	EXPECT_EQ(read(fd, &count, 8), 8);
	EXPECT_GE(count, 4);
	EXPECT(count * 10 * MSEC <= now(CLOCK_MONOTONIC) - start);
	EXPECT_OK(close(fd));

	fd = MUST(sys(timerfd_create, CLOCK_REALTIME, TFD_NONBLOCK));
	EXPECT_OK(sys(timerfd_settime, fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never));
	EXPECT_EQ(read(fd, &count, 8), -EAGAIN);
	EXPECT_OK(sys(clock_gettime, CLOCK_REALTIME, &date));
	date.tv_sec += DAY;
	EXPECT_OK(sys(clock_settime, CLOCK_REALTIME, &date));
	EXPECT_EQ(read(fd, &count, 8), -ECANCELED);

	/* The alarm clocks have a timer queue of their own. */
	fd = MUST(sys(timerfd_create, CLOCK_BOOTTIME_ALARM));
	start = now(CLOCK_BOOTTIME);
	EXPECT_OK(sys(timerfd_settime, fd, 0, &often));
	EXPECT_EQ(read(fd, &count, 8), 8);
	EXPECT(count && count * 10 * MSEC <= now(CLOCK_BOOTTIME) - start);
	EXPECT_OK(sys(timerfd_settime, fd, 0, &daily));
	EXPECT_OK(sys(timerfd_gettime, fd, &got));
	expect_daily(&got);
}
