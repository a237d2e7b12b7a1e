/* Making processes, waiting for them, and what they know of themselves. */
#include <linux/poll.h>
#include <linux/prctl.h>
#include <linux/resource.h>
#include <linux/sysinfo.h>
#include <linux/utsname.h>

#include "check.h"

static void check_children(void)
{
	static volatile int private = 1;
	int self = sys(getpid), status, pid;
	struct rusage usage = {};
	siginfo_t info;

	EXPECT_EQ(sys(gettid), self);
	EXPECT_EQ(sys(getppid), 1);
	EXPECT_EQ(sys(wait4, -1, &status), -ECHILD);
	pid = SPAWN(EXPECT_EQ(sys(getppid), self); exit(++private + 40));
	EXPECT(pid != self);
	EXPECT_OK(sys(waitid, P_PID, pid, &info, WEXITED | WNOWAIT));
	EXPECT_EQ(info.si_signo, SIGCHLD);
	EXPECT_EQ(info.si_pid, pid);
	EXPECT_EQ(info.si_code, CLD_EXITED);
	EXPECT_EQ(info.si_status, 42);
	EXPECT_HAS(read_file(format("/proc/%d/status", pid)), "State:\tZ (zombie)\n");
	EXPECT_EQ(sys(wait4, -1, &status, 0, &usage), pid);
	EXPECT_EQ(status, EXITED(42));
	EXPECT_GE(usage.ru_minflt, 1);
	EXPECT_EQ(private, 1);
	EXPECT_EQ(sys(kill, pid, 0), -ESRCH);
	EXPECT_OK(sys(getrusage, RUSAGE_CHILDREN, &usage));
	EXPECT_GE(usage.ru_minflt, 1);
	EXPECT_GE(usage.ru_nvcsw, 1);

	/* Under CLONE_VFORK we resume only when the child has gone. */
	pid = MUST(sys(clone, CLONE_VFORK | CLONE_FILES | CLONE_FS | SIGCHLD));
	if (!pid)
		exit(sys(dup3, 1, 30, 0) + sys(umask, 077));
	EXPECT_OK(sys(fcntl, 30, F_GETFD));
	EXPECT_EQ(sys(umask, 0), 077);
	EXPECT_EQ(wait_for(pid), EXITED(30 + 022));

	EXPECT_EQ(sys(clone, CLONE_THREAD), -EINVAL);
	EXPECT_EQ(sys(clone, CLONE_SIGHAND), -EINVAL);
	EXPECT_EQ(sys(wait4, -1, &status, 0x100), -EINVAL);
}

static void check_orphans(void)
{
	int status, pid, on = 0;

	EXPECT_OK(sys(prctl, PR_SET_CHILD_SUBREAPER, 1));
	EXPECT_OK(sys(prctl, PR_GET_CHILD_SUBREAPER, &on));
	EXPECT_EQ(on, 1);
	pid = SPAWN(wait_until_asleep(SPAWN(
		EXPECT_OK(sys(prctl, PR_SET_PDEATHSIG, SIGUSR1));
		pause_forever())));
	EXPECT_EQ(wait_for(pid), EXITED(0));
	MUST(sys(wait4, -1, &status));
	EXPECT_EQ(status, KILLED(SIGUSR1));
}

CHECK("fork-wait")
{
	check_children();
	check_orphans();
}

CHECK("sessions")
{
	int self = sys(getpid), pid, status;

	EXPECT_EQ(sys(setsid), self);
	EXPECT_EQ(sys(setsid), -EPERM);
	pid = SPAWN(pause_forever());
	EXPECT_EQ(sys(getpgid, pid), self);
	EXPECT_OK(sys(setpgid, pid, 0));
	EXPECT_EQ(sys(getpgid, pid), pid);
	EXPECT_EQ(sys(getsid, pid), self);
	EXPECT_EQ(sys(setpgid, 0, pid), -EPERM);
	EXPECT_EQ(sys(wait4, 0, &status, WNOHANG), -ECHILD);
	EXPECT_OK(sys(wait4, -pid, &status, WNOHANG));

	EXPECT_OK(sys(kill, -pid, SIGTSTP));
	EXPECT_EQ(wait_for(pid), STOPPED(SIGTSTP));
	EXPECT_OK(sys(kill, pid, SIGCONT));
	EXPECT_EQ(sys(wait4, pid, &status, WCONTINUED), pid);
	EXPECT_EQ(status, 0xffff);
	EXPECT_OK(sys(kill, -pid, SIGTERM));
	EXPECT_EQ(wait_for(pid), KILLED(SIGTERM));
}

static volatile int thread_pid, thread_tid;

static void named_thread(void)
{
	thread_pid = sys(getpid);
	thread_tid = sys(gettid);
	EXPECT_OK(sys(prctl, PR_SET_NAME, "worker"));
	EXPECT_EQ(take_signal(SIGUSR1)->si_pid, thread_pid);
	sys(exit, 0);
}

CHECK("threads")
{
	int self = sys(getpid), word;
	struct thread thread;

	EXPECT_EQ(sys(set_tid_address, &word), self);
	block_signals(SIGBIT(SIGUSR1));
	start_thread(&thread, named_thread);
	wait_until_asleep(thread.tid);
	EXPECT_EQ(thread_pid, self);
	EXPECT_EQ(thread_tid, thread.tid);
	EXPECT_EQ(count_entries("/proc/self/task"), 2);
	EXPECT_EQ(stat("/proc/self/task")->stx_nlink, 4);
	EXPECT_STR(read_file(format("/proc/self/task/%d/comm", thread.tid)), "worker\n");
	EXPECT_STR(read_link("/proc/thread-self"), format("%d/task/%d", self, self));
	EXPECT_EQ(sys(unshare, CLONE_VM), -EINVAL);
	EXPECT_EQ(sys(tgkill, 1, thread.tid, SIGUSR1), -ESRCH);
	EXPECT_OK(sys(tgkill, self, thread.tid, SIGUSR1));
	join_thread(&thread);
}

CHECK_IN_FOLDER("pidfd")
{
	int file = create("file", "shared"), pid = SPAWN(pause_forever());
	struct pollfd exited = { MUST(sys(pidfd_open, pid, 0)), POLLIN };
	struct clone_args args = { CLONE_PIDFD, (unsigned long)&exited.fd };
	timespec zero = {};
	siginfo_t info;

	EXPECT_OK(close(file));
	EXPECT_STR(read_text(MUST(sys(pidfd_getfd, exited.fd, file))), "shared");
	EXPECT_EQ(field(read_fdinfo(exited.fd), "Pid:"), pid);
	EXPECT_STR(read_link(format("/proc/self/fd/%d", exited.fd)), "anon_inode:[pidfd]");
	EXPECT_EQ(fstat(exited.fd)->stx_uid, 0);
	EXPECT_OK(sys(ppoll, &exited, 1, &zero));
	EXPECT_OK(sys(pidfd_send_signal, exited.fd, SIGTERM));
	EXPECT_EQ(sys(ppoll, &exited, 1), 1);
	EXPECT_OK(sys(waitid, P_PIDFD, exited.fd, &info, WEXITED));
	EXPECT_EQ(info.si_code, CLD_KILLED);
	EXPECT_EQ(info.si_status, SIGTERM);
	EXPECT_EQ(sys(pidfd_send_signal, exited.fd, SIGTERM), -ESRCH);
	EXPECT_OK(close(exited.fd));

	if (!MUST(sys(clone3, &args, sizeof(args))))
		exit(5);
	EXPECT_OK(sys(waitid, P_PIDFD, exited.fd, &info, WEXITED | __WCLONE));
	EXPECT_EQ(info.si_status, 5);
}

CHECK("prctl")
{
	char name[16];

	EXPECT_OK(sys(prctl, PR_SET_NAME, "a name that is too long"));
	EXPECT_OK(sys(prctl, PR_GET_NAME, name));
	EXPECT_STR(name, "a name that is ");
	EXPECT_OK(write_file("/proc/self/comm", "renamed"));
	EXPECT_STR(read_file("/proc/self/comm"), "renamed\n");
	EXPECT_EQ(sys(prctl, PR_GET_DUMPABLE), 1);
	EXPECT_OK(sys(prctl, PR_SET_DUMPABLE, 0));
	EXPECT_EQ(sys(prctl, PR_GET_DUMPABLE), 0);
	EXPECT_OK(sys(prctl, PR_SET_TIMERSLACK, 1234));
	EXPECT_STR(read_file("/proc/self/timerslack_ns"), "1234\n");
	EXPECT_OK(write_file("/proc/self/timerslack_ns", "4321"));
	EXPECT_EQ(sys(prctl, PR_GET_TIMERSLACK), 4321);
	EXPECT_EQ(sys(prctl, PR_GET_NO_NEW_PRIVS), 0);
	EXPECT_OK(sys(prctl, PR_SET_NO_NEW_PRIVS, 1));
	EXPECT_EQ(sys(prctl, PR_GET_NO_NEW_PRIVS), 1);
	EXPECT_EQ(sys(prctl, PR_SET_PDEATHSIG, 65), -EINVAL);
	EXPECT_EQ(sys(prctl, PR_SET_MM, PR_SET_MM_ARG_START, -1L), -EINVAL);
	EXPECT_EQ(sys(prctl, 9999), -EINVAL);
	MUST(sys(personality, 0x40000));
	EXPECT_EQ(sys(personality, 0xffffffff), 0x40000);
	EXPECT_STR(read_file("/proc/self/personality"), "00040000\n");
}

CHECK_IN_FOLDER("rlimits")
{
	struct rlimit64 old, crossed = { 2, 1 };
	int fd = create("file", "");

	set_limit(RLIMIT_FSIZE, 3);
	EXPECT_OK(sys(prlimit64, sys(getpid), RLIMIT_FSIZE, NULL, &old));
	EXPECT_EQ(old.rlim_cur, 3);
	EXPECT_EQ(old.rlim_max, 4);
	EXPECT_EQ(field(read_file("/proc/self/limits"), "Max file size"), 3);
	block_signals(SIGBIT(SIGXFSZ));
	EXPECT_EQ(write(fd, "12345", 5), 3);
	EXPECT_EQ(write(fd, "12345", 5), -EFBIG);
	EXPECT(pending_signals() == SIGBIT(SIGXFSZ));

	set_limit(RLIMIT_NOFILE, fd + 2);
	EXPECT_EQ(sys(dup, fd), fd + 1);
	EXPECT_EQ(sys(dup, fd), -EMFILE);
	set_limit(RLIMIT_AS, 64 << 20);
	EXPECT_EQ(sys(mmap, NULL, 64 << 20, PROT_NONE, MAP_ANON, -1), -ENOMEM);
	EXPECT_EQ(sys(prlimit64, 0, RLIMIT_CORE, &crossed), -EINVAL);
	EXPECT_EQ(sys(prlimit64, 0, RLIM_NLIMITS, NULL, &old), -EINVAL);

	set_limit(RLIMIT_NPROC, 1);
	EXPECT_OK(sys(setuid, 1000));
	EXPECT_EQ(fork(), -EAGAIN);
}

CHECK("system-info")
{
	struct new_utsname uts;
	struct sysinfo info;

	EXPECT_OK(sys(sethostname, "guest!", 5));
	EXPECT_OK(sys(setdomainname, "test", 4));
	EXPECT_EQ(sys(sethostname, &uts, 65), -EINVAL);
	EXPECT_OK(sys(uname, &uts));
	EXPECT_STR(uts.sysname, "Linux");
	EXPECT_STR(uts.nodename, "guest");
	EXPECT_STR(uts.domainname, "test");
	EXPECT_STR(read_file("/proc/sys/kernel/hostname"), "guest\n");
	EXPECT_HAS(read_file("/proc/version"), format("Linux version %s (", uts.release));
	EXPECT_EQ(sys(uname, NULL), -EFAULT);

	EXPECT_OK(sys(sysinfo, &info));
	EXPECT_GE(info.procs, 3);
	EXPECT_GE(info.uptime, 1);
	EXPECT(info.freeram && info.freeram < info.totalram);
	EXPECT_EQ(field(read_file("/proc/meminfo"), "MemTotal:"),
		  (u64)info.totalram * info.mem_unit >> 10);
}
