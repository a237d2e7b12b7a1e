/* Steps that many checks share: processes, threads, signals and time. */
#include <linux/futex.h>
#include <linux/poll.h>
#include <linux/resource.h>

#include "check.h"

void allow_cpus(unsigned long set)
{
	EXPECT_OK(sys(sched_setaffinity, 0, sizeof(set), &set));
}

/* The hard limit becomes one more. */
void set_limit(int resource, long limit)
{
	struct rlimit64 limits = { limit, limit + 1 };

	EXPECT_OK(sys(prlimit64, 0, resource, &limits));
}

/* Gives the status of the child's next exit or stop. */
int wait_for(int pid)
{
	int status = -1;

	EXPECT_EQ(sys(wait4, pid, &status, WUNTRACED | __WALL), pid);
	return status;
}

/* Gives the events that poll() saw. */
int wait_for_input(int fd)
{
	struct pollfd wanted = { fd, POLLIN };

	EXPECT_EQ(sys(ppoll, &wanted, 1), 1);
	return wanted.revents;
}

/* Lets a check wake a task that really sleeps, without guessing at a delay. */
void wait_until_asleep(int pid)
{
	timespec moment = { 0, MSEC };
	char state;

	do {
		/* A yield may come straight back, and each look is costly. */
		sys(clock_nanosleep, CLOCK_MONOTONIC, 0, &moment);
		state = *EXPECT_HAS(read_file(format("/proc/%d/stat", pid)), ") ");
	} while (state == 'R' || state == 'D');
	EXPECT_EQ(state, 'S');
}

void pause_forever(void)
{
	for (;;)
		sys(ppoll, NULL, 0, NULL, NULL);
}

/* @fn must end with sys(exit). */
void start_thread(struct thread *thread, void (*fn)(void))
{
	struct clone_args args = {
		.flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
			 CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID,
		.parent_tid = (unsigned long)&thread->tid,
		.child_tid = (unsigned long)&thread->running,
		.stack = (unsigned long)map(4, PROT_RW, MAP_ANON | MAP_STACK, -1),
		.stack_size = 4 * PAGE,
	};
	long tid;

	thread->running = 1;
	tid = ENTER_KERNEL(SYSCALL_INSN THREAD_ASM, __NR_clone3,
			   (long)&args, sizeof(args), (long)fn, 0, 0, 0);
	EXPECT_EQ(MUST(tid), thread->tid);
}

void join_thread(struct thread *thread)
{
	while (thread->running) {
		long err = sys(futex, &thread->running, FUTEX_WAIT, 1);

		EXPECT(!err || err == -EAGAIN || err == -EINTR);
	}
}

#ifdef SIGRETURN_ASM
void sigreturn(void);
asm(".pushsection .text; sigreturn: " SIGRETURN_ASM "; .popsection");
#endif

/* The exported struct sigaction is, on some architectures, that of the old call. */
static void set_action(int sig, void *handler, unsigned long flags)
{
	unsigned long action[5] = { (unsigned long)handler, flags };

#ifdef SIGRETURN_ASM
	action[1] |= SA_RESTORER;
	action[2] = (unsigned long)sigreturn;
#endif
	EXPECT_OK(sys(rt_sigaction, sig, action, NULL, sizeof(u64)));
}

void on_signal(int sig, void (*handler)(int, siginfo_t *, void *), unsigned long flags)
{
	set_action(sig, handler, flags | SA_SIGINFO);
}

void ignore_signal(int sig)
{
	set_action(sig, SIG_IGN, 0);
}

/* Blocks @set and no others. */
void block_signals(u64 set)
{
	EXPECT_OK(sys(rt_sigprocmask, SIG_SETMASK, &set, NULL, sizeof(set)));
}

static siginfo_t last_signal;

/* Waits for a blocked signal. */
siginfo_t *take_signal(int sig)
{
	u64 set = SIGBIT(sig);

	EXPECT_EQ(sys(rt_sigtimedwait, &set, &last_signal, NULL, sizeof(set)), sig);
	EXPECT_EQ(last_signal.si_signo, sig);
	return &last_signal;
}

u64 pending_signals(void)
{
	u64 set = -1;

	EXPECT_OK(sys(rt_sigpending, &set, sizeof(set)));
	return set;
}

/* The fault happens in a thread, which can just end: we have no longjmp(). */
static void escape(int sig, siginfo_t *info, void *context)
{
	last_signal = *info;
	sys(exit, 0);
}

static void (*probe_fn)(void *), *probe_arg;

static void probe(void)
{
	probe_fn(probe_arg);
	sys(exit, 0);
}

siginfo_t *fault_of(void (*fn)(void *), void *arg)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGILL, SIGTRAP };
	static struct thread thread;

	if (!probe_fn)
		for (int i = 0; i < ARRAY_SIZE(faults); i++)
			on_signal(faults[i], escape, 0);
	probe_fn = fn;
	probe_arg = arg;
	last_signal.si_signo = 0;
	start_thread(&thread, probe);
	join_thread(&thread);
	return &last_signal;
}

static void load(void *addr)
{
	(void)*(volatile char *)addr;
}

static void store(void *addr)
{
	*(volatile char *)addr = 'w';
}

siginfo_t *read_fault(void *addr)
{
	return fault_of(load, addr);
}

siginfo_t *write_fault(void *addr)
{
	return fault_of(store, addr);
}

s64 nanoseconds(const timespec *time)
{
	EXPECT(time->tv_nsec >= 0 && time->tv_nsec < SEC);
	return time->tv_sec * SEC + time->tv_nsec;
}

s64 now(int clock)
{
	timespec time = { -1, -1 };

	EXPECT_OK(sys(clock_gettime, clock, &time));
	return nanoseconds(&time);
}

/* Mostly in user mode, which is all that ITIMER_VIRTUAL counts. */
void spin_briefly(void)
{
	for (int i = 0; i < 30000; i++)
		asm volatile("");
}

void spin(long cpu_nanoseconds)
{
	s64 end = now(CLOCK_THREAD_CPUTIME_ID) + cpu_nanoseconds;

	while (now(CLOCK_THREAD_CPUTIME_ID) < end)
		spin_briefly();
}
