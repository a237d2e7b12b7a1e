/* Sending, queueing and handling signals. */
#include <linux/poll.h>
#include <linux/signalfd.h>

#include "check.h"

static volatile struct {
	int count, signo, code, pid;
	u64 blocked;
	char *stack;
} seen;

static u64 blocked_signals(void)
{
	u64 set = -1;

	EXPECT_OK(sys(rt_sigprocmask, SIG_BLOCK, NULL, &set, sizeof(set)));
	return set;
}

static void note(int sig, siginfo_t *info, void *context)
{
	EXPECT_EQ(info->si_signo, sig);
	seen.count++;
	seen.signo = sig;
	seen.code = info->si_code;
	seen.pid = info->si_pid;
	seen.blocked = blocked_signals();
	seen.stack = context;
}

static void check_handler(void)
{
	int self = sys(getpid);
	u64 none = 0, usr1 = SIGBIT(SIGUSR1);
	unsigned long action[5] = {};

	on_signal(SIGUSR1, note, 0);
	EXPECT_OK(sys(kill, self, SIGUSR1));
	EXPECT_EQ(seen.count, 1);
	EXPECT_EQ(seen.signo, SIGUSR1);
	EXPECT_EQ(seen.code, SI_USER);
	EXPECT_EQ(seen.pid, self);
	EXPECT(seen.blocked == usr1 && !blocked_signals());

	/* Two of one standard signal merge. */
	block_signals(usr1 | SIGBIT(SIGKILL));
	EXPECT_OK(sys(tkill, self, SIGUSR1));
	EXPECT_OK(sys(tkill, self, SIGUSR1));
	EXPECT(pending_signals() == usr1);
	EXPECT_HAS(read_file("/proc/self/status"), "SigPnd:\t0000000000000200\n");
	EXPECT_EQ(sys(rt_sigsuspend, &none, sizeof(none)), -EINTR);
	EXPECT(blocked_signals() == usr1);
	EXPECT_OK(sys(rt_sigprocmask, SIG_UNBLOCK, &usr1, NULL, sizeof(usr1)));
	EXPECT_EQ(seen.count, 2);
	EXPECT_EQ(seen.code, SI_TKILL);

	on_signal(SIGURG, note, SA_RESETHAND | SA_NODEFER);
	EXPECT_OK(sys(kill, self, SIGURG));
	EXPECT_OK(sys(kill, self, SIGURG));
	EXPECT_EQ(seen.count, 3);
	EXPECT(!seen.blocked);

	/* Ignoring a signal discards it. */
	block_signals(usr1);
	EXPECT_OK(sys(kill, self, SIGUSR1));
	ignore_signal(SIGUSR1);
	EXPECT(!pending_signals());
	EXPECT_OK(sys(rt_sigaction, SIGUSR1, NULL, action, sizeof(u64)));
	EXPECT_EQ(action[0], SIG_IGN);
	EXPECT_EQ(sys(rt_sigaction, SIGKILL, action, NULL, sizeof(u64)), -EINVAL);
	EXPECT_EQ(sys(kill, self, 65), -EINVAL);
}

static void check_stack(void)
{
	stack_t stack = { .ss_sp = map(16, PROT_RW, MAP_ANON, -1), .ss_size = 16 }, old;
	char *base = stack.ss_sp;

	EXPECT_EQ(sys(sigaltstack, &stack), -ENOMEM);
	stack.ss_size = 16 * PAGE;
	EXPECT_OK(sys(sigaltstack, &stack, &old));
	EXPECT_EQ(old.ss_flags, SS_DISABLE);
	on_signal(SIGUSR2, note, SA_ONSTACK);
	EXPECT_OK(sys(kill, sys(getpid), SIGUSR2));
	EXPECT(seen.stack > base && seen.stack < base + 16 * PAGE);
	EXPECT_OK(sys(sigaltstack, NULL, &old));
	EXPECT(old.ss_sp == base && old.ss_size == stack.ss_size && !old.ss_flags);
}

CHECK("signal-handler")
{
	check_handler();
	check_stack();
}

static long queue(int sig, int value)
{
	siginfo_t info = {};

	info.si_code = SI_QUEUE;
	info.si_int = value;
	return sys(rt_sigqueueinfo, sys(getpid), sig, &info);
}

CHECK("signal-queue")
{
	u64 set = SIGBIT(SIGRTMIN) | SIGBIT(SIGRTMIN + 1) | SIGBIT(SIGCHLD);
	struct pollfd ready = { MUST(sys(signalfd4, -1, &set, 8, SFD_NONBLOCK)), POLLIN };
	int self = sys(getpid), pid;
	struct signalfd_siginfo got[4];
	siginfo_t info = {};
	timespec zero = {};

	block_signals(set);
	EXPECT_EQ(sys(rt_sigtimedwait, &set, NULL, &zero, sizeof(set)), -EAGAIN);
	EXPECT_EQ(read(ready.fd, got, sizeof(got)), -EAGAIN);
	info.si_code = SI_QUEUE;
	info.si_int = 9;
	EXPECT_OK(sys(rt_tgsigqueueinfo, self, self, SIGRTMIN, &info));
	EXPECT_EQ(take_signal(SIGRTMIN)->si_int, 9);

	/* The lowest number first, and then in the order sent. */
	EXPECT_OK(queue(SIGRTMIN + 1, 3));
	EXPECT_OK(queue(SIGRTMIN, 1));
	EXPECT_OK(queue(SIGRTMIN, 2));
	EXPECT_EQ(read(ready.fd, got, sizeof(got)), 3 * sizeof(got[0]));
	for (int i = 0; i < 3; i++) {
		EXPECT_EQ(got[i].ssi_int, i + 1);
		EXPECT_EQ(got[i].ssi_signo, SIGRTMIN + (i == 2));
		EXPECT_EQ(got[i].ssi_code, SI_QUEUE);
	}
	EXPECT_HAS(read_fdinfo(ready.fd), "sigmask:\t0000000180010000\n");

	pid = SPAWN(exit(6));
	EXPECT_EQ(sys(ppoll, &ready, 1), 1);
	EXPECT_EQ(read(ready.fd, got, sizeof(got)), sizeof(got[0]));
	EXPECT_EQ(got->ssi_pid, pid);
	EXPECT_EQ(got->ssi_code, CLD_EXITED);
	EXPECT_EQ(got->ssi_status, 6);
}

/* Stop and continue @pid, which makes the kernel restart its system call. */
static void disturb(int pid)
{
	wait_until_asleep(pid);
	EXPECT_OK(sys(kill, pid, SIGSTOP));
	EXPECT_EQ(wait_for(pid), STOPPED(SIGSTOP));
	EXPECT_OK(sys(kill, pid, SIGCONT));
}

static void interrupt(int pid, int sig)
{
	wait_until_asleep(pid);
	EXPECT_OK(sys(kill, pid, sig));
}

CHECK("signal-restart")
{
	timespec year = { 365 * 86400 }, left = {};
	int p[2], pid;
	char byte;

	on_signal(SIGUSR1, note, 0);
	on_signal(SIGUSR2, note, SA_RESTART);
	EXPECT_OK(sys(pipe2, p, 0));
	pid = SPAWN(
		EXPECT_EQ(read(p[0], &byte, 1), -EINTR);
		EXPECT_EQ(read(p[0], &byte, 1), 1);
		EXPECT_EQ(sys(clock_nanosleep, CLOCK_MONOTONIC, 0, &year, &left), -EINTR);
		EXPECT(left.tv_sec > 0 && left.tv_sec <= year.tv_sec);
		EXPECT_EQ(seen.count, 3));
	interrupt(pid, SIGUSR1);
	interrupt(pid, SIGUSR2);
	wait_until_asleep(pid);
	EXPECT_OK(put(p[1], "x"));
	disturb(pid);
	interrupt(pid, SIGUSR2);
	EXPECT_EQ(wait_for(pid), EXITED(0));
}

static void illegal(void *unused)
{
	asm volatile(ILLEGAL_INSN);
}

static void breakpoint(void *unused)
{
	asm volatile(BREAK_INSN);
}

CHECK("traps")
{
	siginfo_t *info = fault_of(illegal, NULL);

	EXPECT_EQ(info->si_signo, SIGILL);
	EXPECT((unsigned long)info->si_addr - (unsigned long)illegal < 32);
	EXPECT_EQ(fault_of(breakpoint, NULL)->si_signo, SIGTRAP);
	EXPECT_EQ(read_fault(NULL)->si_signo, SIGSEGV);
	EXPECT_EQ(read_fault((void *)(-64 * PAGE))->si_signo, SIGSEGV);
	EXPECT_EQ(write_fault(illegal)->si_code, SEGV_ACCERR);
}
