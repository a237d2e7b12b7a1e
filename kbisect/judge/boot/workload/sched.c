/* Scheduling policies and priorities. */
#include <linux/resource.h>

#include "check.h"

/* <linux/sched/types.h> has other contents from version to version. */
struct attr {
	u32 size, policy;
	u64 flags;
	int nice;
	u32 priority;
	u64 runtime, deadline, period;
};

static long set_policy(int pid, int policy, int priority)
{
	return sys(sched_setscheduler, pid, policy, &priority);
}

CHECK("sched-nice")
{
	unsigned long cpus[16] = { 1 };
	u32 cpu = -1, node = -1;

	EXPECT_OK(sys(sched_setaffinity, 0, sizeof(long), cpus));
	cpus[0] = -1;
	EXPECT_GE(sys(sched_getaffinity, 0, sizeof(cpus), cpus), sizeof(long));
	EXPECT_EQ(cpus[0], 1);
	EXPECT_OK(sys(getcpu, &cpu, &node));
	EXPECT(cpu == 0 && node == 0);
	cpus[0] = 0;
	EXPECT_EQ(sys(sched_setaffinity, 0, sizeof(long), cpus), -EINVAL);

	/* The system call gives 20 - nice. */
	EXPECT_EQ(sys(getpriority, PRIO_PROCESS, 0), 20);
	EXPECT_OK(sys(setpriority, PRIO_PROCESS, 0, -100));
	EXPECT_EQ(sys(getpriority, PRIO_PROCESS, 0), 40);
	EXPECT_OK(set_policy(0, SCHED_IDLE, 0));
	EXPECT_EQ(sys(sched_getscheduler, 0), SCHED_IDLE);
	EXPECT_OK(set_policy(0, SCHED_BATCH, 0));
	EXPECT_EQ(set_policy(0, SCHED_NORMAL, 1), -EINVAL);

	EXPECT_OK(sys(setpgid, 0, 0));
	EXPECT_OK(sys(setuid, 1000));
	EXPECT_OK(sys(setpriority, PRIO_USER, 1000, 5));
	EXPECT_EQ(sys(getpriority, PRIO_PGRP, 0), 15);
	EXPECT_EQ(sys(setpriority, PRIO_PROCESS, 0, 4), -EACCES);
	EXPECT_EQ(sys(setpriority, PRIO_PROCESS, 1, 5), -EPERM);
	EXPECT_EQ(set_policy(0, SCHED_FIFO, 1), -EPERM);
}

CHECK_IN_FOLDER("sched-realtime")
{
	int order = create("order", ""), priority = 30, low, high;
	timespec slice;

	EXPECT_EQ(sys(sched_get_priority_min, SCHED_FIFO), 1);
	EXPECT_EQ(sys(sched_get_priority_max, SCHED_RR), 99);
	EXPECT_EQ(set_policy(0, SCHED_FIFO, 100), -EINVAL);
	EXPECT_OK(set_policy(0, SCHED_FIFO, 20));
	EXPECT_OK(sys(sched_setparam, 0, &priority));
	priority = 0;
	EXPECT_OK(sys(sched_getparam, 0, &priority));
	EXPECT_EQ(priority, 30);

	/* On one CPU, real-time priorities do promise an order. */
	low = SPAWN(EXPECT_OK(put(order, "low ")));
	high = SPAWN(EXPECT_OK(put(order, "high ")));
	EXPECT_OK(set_policy(low, SCHED_FIFO, 10));
	EXPECT_OK(set_policy(high, SCHED_FIFO, 15));
	EXPECT_OK(sys(sched_yield));
	EXPECT_OK(put(order, "highest "));
	EXPECT_EQ(wait_for(low), EXITED(0));
	EXPECT_EQ(wait_for(high), EXITED(0));
	EXPECT_STR(read_file("order"), "highest high low ");

	EXPECT_OK(set_policy(0, SCHED_RR, 1));
	EXPECT_OK(sys(sched_rr_get_interval, 0, &slice));
	EXPECT_EQ(nanoseconds(&slice), 100 * MSEC);
	spin(12 * MSEC);
	EXPECT_OK(set_policy(0, SCHED_NORMAL, 0));
	EXPECT_OK(sys(sched_rr_get_interval, 0, &slice));
	EXPECT_EQ(slice.tv_sec, 0);
}

CHECK("sched-deadline")
{
	struct attr got, want = {
		sizeof(want), SCHED_DEADLINE,
		.runtime = 30 * MSEC, .deadline = 20 * MSEC, .period = 50 * MSEC,
	};
	timespec tick = { 0, MSEC };

	allow_cpus(-1);
	EXPECT_EQ(sys(sched_setattr, 0, &want), -EINVAL);
	want.deadline = 40 * MSEC;
	EXPECT_OK(sys(sched_setattr, 0, &want));
	EXPECT_OK(sys(sched_getattr, 0, &got, sizeof(got)));
	EXPECT_OK(memcmp(&got, &want, sizeof(want)));
	EXPECT_EQ(fork(), -EAGAIN);
	EXPECT_OK(sys(sched_yield));
	spin(12 * MSEC);
	EXPECT_OK(sys(clock_nanosleep, CLOCK_MONOTONIC, 0, &tick));
	EXPECT_OK(set_policy(0, SCHED_NORMAL, 0));
	EXPECT_EQ(sys(sched_getscheduler, 0), SCHED_NORMAL);
}
