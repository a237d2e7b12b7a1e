/* The second CPU: starting and stopping it, and work that crosses over. */
#include <linux/futex.h>

#include "check.h"

static void move_to(int cpu)
{
	u32 actual = -1;

	allow_cpus(1UL << cpu);
	EXPECT_OK(sys(getcpu, &actual));
	EXPECT_EQ(actual, cpu);
}

static volatile int turn;
static volatile char *page;

static void await_turn(int mine)
{
	for (int seen; (seen = turn) != mine;)
		sys(futex, &turn, FUTEX_WAIT, seen);
}

static void give_turn(int next)
{
	turn = next;
	MUST(sys(futex, &turn, FUTEX_WAKE, 1));
}

static void read_twice(void)
{
	move_to(1);
	EXPECT_EQ(*page, 'a');
	give_turn(1);
	await_turn(2);
	/* This CPU must have been told to forget the old page. */
	EXPECT_EQ(*page, 0);
	sys(exit, 0);
}

CHECK_WITH("second-cpu", SECOND_CPU)
{
	struct thread reader;
	s64 before;

	EXPECT_STR(read_file("/sys/devices/system/cpu/online"), "0-1\n");
	page = map(1, PROT_RW, MAP_ANON, -1);
	*page = 'a';
	start_thread(&reader, read_twice);
	await_turn(1);
	EXPECT_OK(sys(madvise, page, PAGE, MADV_DONTNEED));
	give_turn(2);
	join_thread(&reader);

	before = now(CLOCK_MONOTONIC);
	move_to(1);
	EXPECT(now(CLOCK_MONOTONIC) >= before);
	spin(12 * MSEC);
	EXPECT_HAS(read_file("/proc/stat"), "\ncpu1 ");
	EXPECT_HAS(read_file("/proc/cpuinfo"), "processor\t: 1\n");
}

CHECK_WITH("cpu-hotplug", SECOND_CPU)
{
	unsigned long second = 2;
	u32 cpu = -1;

	move_to(1);
	EXPECT_OK(write_file(SECOND_CPU, "0"));
	EXPECT_OK(sys(getcpu, &cpu));
	EXPECT_EQ(cpu, 0);
	EXPECT_STR(read_file("/sys/devices/system/cpu/online"), "0\n");
	EXPECT_EQ(sys(sched_setaffinity, 0, sizeof(second), &second), -EINVAL);
	EXPECT_OK(write_file(SECOND_CPU, "1"));
	move_to(1);
}
