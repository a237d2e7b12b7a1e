/* One process looking into another. */
#include <linux/elf.h>
#include <linux/ptrace.h>

#include "check.h"

#define SYSCALL_STOP	STOPPED(SIGTRAP | 0x80)
#define EVENT_STOP(e)	STOPPED(SIGTRAP | (e) << 8)

static volatile long word = 1111;

static int resume(int request, int pid)
{
	EXPECT_OK(sys(ptrace, request, pid));
	return wait_for(pid);
}

CHECK("ptrace-syscalls")
{
	unsigned long regs[64], value;
	struct iovec set = { regs, sizeof(regs) };
	struct ptrace_syscall_info call;
	siginfo_t info;
	int pid = SPAWN(
		EXPECT_OK(sys(ptrace, PTRACE_TRACEME));
		EXPECT_OK(sys(kill, sys(getpid), SIGUSR1));
		EXPECT_EQ(sys(getpgid, -5, 2, 3, 4, 5, 6), -ESRCH);
		exit(word == 2222 ? 1 : 2));

	EXPECT_EQ(wait_for(pid), STOPPED(SIGUSR1));
	EXPECT_OK(sys(ptrace, PTRACE_GETSIGINFO, pid, 0, &info));
	EXPECT(info.si_signo == SIGUSR1 && info.si_pid == pid);
	EXPECT_OK(sys(ptrace, PTRACE_PEEKDATA, pid, &word, &value));
	EXPECT_EQ(value, 1111);
	EXPECT_OK(sys(ptrace, PTRACE_POKEDATA, pid, &word, 2222));
	EXPECT_EQ(word, 1111);
	EXPECT_EQ(sys(ptrace, PTRACE_PEEKDATA, pid, NULL, &value), -EIO);
	EXPECT_OK(sys(ptrace, PTRACE_SETOPTIONS, pid, 0,
		      PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXIT));

	EXPECT_EQ(resume(PTRACE_SYSCALL, pid), SYSCALL_STOP);
	MUST(sys(ptrace, PTRACE_GET_SYSCALL_INFO, pid, sizeof(call), &call));
	EXPECT_EQ(call.op, PTRACE_SYSCALL_INFO_ENTRY);
	EXPECT_EQ(call.entry.nr, __NR_getpgid);
	EXPECT_EQ(call.entry.args[0], -5);
	for (int i = 1; i < 6; i++)
		EXPECT_EQ(call.entry.args[i], i + 1);
	EXPECT_EQ(atol(read_file(format("/proc/%d/syscall", pid))), __NR_getpgid);

	EXPECT_EQ(resume(PTRACE_SYSCALL, pid), SYSCALL_STOP);
	MUST(sys(ptrace, PTRACE_GET_SYSCALL_INFO, pid, sizeof(call), &call));
	EXPECT_EQ(call.op, PTRACE_SYSCALL_INFO_EXIT);
	EXPECT_EQ(call.exit.rval, -ESRCH);
	EXPECT_EQ(call.exit.is_error, 1);

	/* The next call is exit_group(1), which leaves us a second argument to play with. */
	EXPECT_EQ(resume(PTRACE_SYSCALL, pid), SYSCALL_STOP);
	EXPECT_OK(sys(ptrace, PTRACE_GETREGSET, pid, NT_PRSTATUS, &set));
	regs[REG_ARG1] = 77;
	EXPECT_OK(sys(ptrace, PTRACE_SETREGSET, pid, NT_PRSTATUS, &set));
	MUST(sys(ptrace, PTRACE_GET_SYSCALL_INFO, pid, sizeof(call), &call));
	EXPECT_EQ(call.entry.args[1], 77);
	EXPECT_EQ(call.instruction_pointer, regs[REG_PC]);

	EXPECT_EQ(resume(PTRACE_CONT, pid), EVENT_STOP(PTRACE_EVENT_EXIT));
	EXPECT_OK(sys(ptrace, PTRACE_GETEVENTMSG, pid, 0, &value));
	EXPECT_EQ(value, EXITED(1));
	EXPECT_EQ(resume(PTRACE_CONT, pid), EXITED(1));
}

CHECK("ptrace-attach")
{
	struct ptrace_peeksiginfo_args first = { 0, PTRACE_PEEKSIGINFO_SHARED, 1 };
	u64 mask = SIGBIT(SIGUSR2);
	siginfo_t info;
	int pid;

	block_signals(mask);
	pid = SPAWN(pause_forever());
	EXPECT_EQ(sys(ptrace, PTRACE_CONT, pid), -ESRCH);
	EXPECT_EQ(sys(ptrace, PTRACE_ATTACH, sys(getpid)), -EPERM);
	EXPECT_OK(sys(ptrace, PTRACE_SEIZE, pid));
	EXPECT_EQ(resume(PTRACE_INTERRUPT, pid), EVENT_STOP(PTRACE_EVENT_STOP));
	EXPECT_EQ(field(read_file(format("/proc/%d/status", pid)), "TracerPid:"), sys(getpid));
	EXPECT_OK(sys(kill, pid, SIGUSR2));
	EXPECT_EQ(sys(ptrace, PTRACE_PEEKSIGINFO, pid, &first, &info), 1);
	EXPECT_EQ(info.si_signo, SIGUSR2);
	EXPECT_OK(sys(ptrace, PTRACE_DETACH, pid));

	EXPECT_EQ(resume(PTRACE_ATTACH, pid), STOPPED(SIGSTOP));
	mask = 0;
	EXPECT_OK(sys(ptrace, PTRACE_SETSIGMASK, pid, sizeof(mask), &mask));
	EXPECT_EQ(resume(PTRACE_CONT, pid), STOPPED(SIGUSR2));
	EXPECT_OK(sys(ptrace, PTRACE_CONT, pid, 0, SIGTERM));
	EXPECT_EQ(wait_for(pid), KILLED(SIGTERM));
}

#ifdef NT_VECTOR_REGS
CHECK("ptrace-step")
{
	unsigned long regs[160], pc;
	struct iovec set = { regs, sizeof(regs) };
	int pid = SPAWN(sys(ptrace, PTRACE_TRACEME); sys(kill, sys(getpid), SIGUSR1));

	EXPECT_EQ(wait_for(pid), STOPPED(SIGUSR1));
	EXPECT_OK(sys(ptrace, PTRACE_GETREGSET, pid, NT_PRSTATUS, &set));
	pc = regs[REG_PC];
	EXPECT_EQ(resume(PTRACE_SINGLESTEP, pid), STOPPED(SIGTRAP));
	EXPECT_OK(sys(ptrace, PTRACE_GETREGSET, pid, NT_PRSTATUS, &set));
	EXPECT(regs[REG_PC] != pc);

	/* Word 20 is part of a vector register. */
	set.iov_len = sizeof(regs);
	EXPECT_OK(sys(ptrace, PTRACE_GETREGSET, pid, NT_VECTOR_REGS, &set));
	regs[20] = 0x1234;
	EXPECT_OK(sys(ptrace, PTRACE_SETREGSET, pid, NT_VECTOR_REGS, &set));
	EXPECT_EQ(resume(PTRACE_SINGLESTEP, pid), STOPPED(SIGTRAP));
	regs[20] = 0;
	EXPECT_OK(sys(ptrace, PTRACE_GETREGSET, pid, NT_VECTOR_REGS, &set));
	EXPECT_EQ(regs[20], 0x1234);
	EXPECT_EQ(resume(PTRACE_CONT, pid), EXITED(0));
}
#endif

CHECK("process-vm")
{
	char *buf = map(2, PROT_RW, MAP_ANON, -1), back[8] = "";
	struct iovec there = { buf + PAGE - 3, 6 }, out = { "across", 6 };
	struct iovec in[] = { { back + 3, 3 }, { back, 3 } };
	int pid = SPAWN(pause_forever());

	EXPECT_EQ(sys(process_vm_writev, pid, &out, 1, &there, 1), 6);
	EXPECT_EQ(buf[PAGE], 0);
	EXPECT_EQ(sys(process_vm_readv, pid, in, 2, &there, 1), 6);
	EXPECT_STR(back, "ossacr");
	there.iov_base = NULL;
	EXPECT_EQ(sys(process_vm_readv, pid, in, 2, &there, 1), -EFAULT);
}
