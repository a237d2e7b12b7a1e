/* Futexes: plain, priority-inheriting and robust. */
#include <linux/futex.h>

#include "check.h"

#define PRIVATE(op)	((op) | FUTEX_PRIVATE_FLAG)

static volatile u32 word, other;

static void wait_on_word(void)
{
	EXPECT_OK(sys(futex, &word, PRIVATE(FUTEX_WAIT_BITSET), 0, NULL, NULL, 2));
	sys(exit, 0);
}

static void start_sleeper(struct thread *thread, void (*fn)(void))
{
	start_thread(thread, fn);
	wait_until_asleep(thread->tid);
}

static void check_wake(void)
{
	u32 *shared = (u32 *)map(1, PROT_RW, MAP_SHARED | MAP_ANONYMOUS, -1);
	s64 start = now(CLOCK_MONOTONIC);
	timespec brief = { 0, MSEC };
	struct thread threads[3];
	int pid;

	EXPECT_EQ(sys(futex, &word, FUTEX_WAIT, 0, &brief), -ETIMEDOUT);
	EXPECT(now(CLOCK_MONOTONIC) - start >= MSEC);
	EXPECT_EQ(sys(futex, &word, FUTEX_WAIT, 1), -EAGAIN);
	EXPECT_EQ(sys(futex, (char *)&word + 1, FUTEX_WAKE, 1), -EINVAL);
	EXPECT_EQ(sys(futex, NULL, FUTEX_WAIT, 0), -EFAULT);

	for (int i = 0; i < 3; i++)
		start_sleeper(&threads[i], wait_on_word);
	EXPECT_EQ(sys(futex, &word, PRIVATE(FUTEX_WAKE_BITSET), 9, NULL, NULL, 1), 0);
	EXPECT_EQ(sys(futex, &word, PRIVATE(FUTEX_CMP_REQUEUE), 1, 1, &other, 5), -EAGAIN);
	EXPECT_EQ(sys(futex, &word, PRIVATE(FUTEX_CMP_REQUEUE), 1, 1, &other, 0), 2);
	EXPECT_EQ(sys(futex, &word, PRIVATE(FUTEX_WAKE_OP), 9, 9, &other,
		      FUTEX_OP(FUTEX_OP_ADD, 7, FUTEX_OP_CMP_NE, 0)), 1);
	EXPECT_EQ(sys(futex, &word, PRIVATE(FUTEX_WAKE_OP), 9, 9, &other,
		      FUTEX_OP(FUTEX_OP_XOR, 2, FUTEX_OP_CMP_EQ, 7)), 1);
	EXPECT_EQ(other, 5);
	for (int i = 0; i < 3; i++)
		join_thread(&threads[i]);

	pid = SPAWN(EXPECT_OK(sys(futex, shared, FUTEX_WAIT, 0)));
	wait_until_asleep(pid);
	EXPECT_EQ(sys(futex, shared + 1, FUTEX_WAKE, 1), 0);
	EXPECT_EQ(sys(futex, shared, FUTEX_WAKE, 1), 1);
	EXPECT_EQ(wait_for(pid), EXITED(0));
}

static void wait_on_both(void)
{
	struct futex_waitv both[] = {
		{ 0, (unsigned long)&word, FUTEX_32 },
		{ 0, (unsigned long)&other, FUTEX_32 },
	};

	EXPECT_EQ(sys(futex_waitv, both, 2), 1);
	sys(exit, 0);
}

static void check_waitv(void)
{
	struct thread thread;

	start_sleeper(&thread, wait_on_both);
	EXPECT_EQ(sys(futex, &other, FUTEX_WAKE, 1), 1);
	join_thread(&thread);
	EXPECT_EQ(sys(futex, &word, FUTEX_WAKE, 1), 0);
}

CHECK("futex-wake")
{
	check_waitv();
	check_wake();
}

static void lock_urgently(void)
{
	int priority = 10;

	EXPECT_OK(sys(sched_setscheduler, 0, SCHED_FIFO, &priority));
	EXPECT_OK(sys(futex, &word, PRIVATE(FUTEX_LOCK_PI)));
	EXPECT_EQ(word & FUTEX_TID_MASK, sys(gettid));
	EXPECT_OK(sys(futex, &word, PRIVATE(FUTEX_UNLOCK_PI)));
	sys(exit, 0);
}

static void lock_too_late(void)
{
	timespec past = { 0, 1 };

	EXPECT_EQ(sys(futex, &word, PRIVATE(FUTEX_TRYLOCK_PI)), -EAGAIN);
	EXPECT_EQ(sys(futex, &word, PRIVATE(FUTEX_LOCK_PI), 0, &past), -ETIMEDOUT);
	EXPECT_EQ(sys(futex, &word, PRIVATE(FUTEX_UNLOCK_PI)), -EPERM);
	sys(exit, 0);
}

static void wait_for_requeue(void)
{
	EXPECT_OK(sys(futex, &other, PRIVATE(FUTEX_WAIT_REQUEUE_PI), 0, NULL, &word));
	EXPECT_EQ(word & FUTEX_TID_MASK, sys(gettid));
	EXPECT_OK(sys(futex, &word, PRIVATE(FUTEX_UNLOCK_PI)));
	sys(exit, 0);
}

static void check_pi(void)
{
	int self = sys(gettid);
	struct thread a, b;

	EXPECT_OK(sys(futex, &word, PRIVATE(FUTEX_LOCK_PI)));
	EXPECT_EQ(word, self);
	EXPECT_EQ(sys(futex, &word, PRIVATE(FUTEX_LOCK_PI)), -EDEADLK);
	start_thread(&a, lock_too_late);
	join_thread(&a);

	start_sleeper(&b, wait_for_requeue);
	start_sleeper(&a, lock_urgently);
	EXPECT(word == (self | FUTEX_WAITERS));
	EXPECT_EQ(column(read_file("/proc/self/stat"), 18), -11);
	EXPECT_EQ(sys(futex, &other, PRIVATE(FUTEX_CMP_REQUEUE_PI), 1, 1, &word, 0), 1);
	EXPECT_OK(sys(futex, &word, PRIVATE(FUTEX_UNLOCK_PI)));
	EXPECT_EQ(column(read_file("/proc/self/stat"), 18), 20);
	join_thread(&a);
	join_thread(&b);
	EXPECT_EQ(word, 0);

	/* With the lock free, the requeue takes it for the waiter. */
	start_sleeper(&b, wait_for_requeue);
	EXPECT_EQ(sys(futex, &other, PRIVATE(FUTEX_CMP_REQUEUE_PI), 1, 1, &word, 0), 1);
	join_thread(&b);
}

static void die_holding_word(void)
{
	static struct robust_list_head head, *registered;
	static struct robust_list held = { &head.list };
	unsigned long size;

	head.list.next = &held;
	head.futex_offset = (long)&word - (long)&held;
	EXPECT_OK(sys(set_robust_list, &head, sizeof(head)));
	EXPECT_OK(sys(get_robust_list, 0, &registered, &size));
	EXPECT(registered == &head && size == sizeof(head));
	word = sys(gettid) | FUTEX_WAITERS;
	sys(exit, 0);
}

static void check_robust(void)
{
	struct thread thread;

	start_thread(&thread, die_holding_word);
	join_thread(&thread);
	EXPECT(word == (FUTEX_OWNER_DIED | FUTEX_WAITERS));
}

CHECK("futex-locks")
{
	check_pi();
	check_robust();
}
