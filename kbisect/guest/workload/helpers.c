/* Steps that many checks share. */
#include <linux/futex.h>
#include <linux/poll.h>
#include <linux/resource.h>

#include "check.h"

static char text[32768];

/* One read, so that it also suits pipes and terminals. */
char *read_text(int fd)
{
	text[MUST(read(fd, text, sizeof(text) - 1))] = '\0';
	return text;
}

char *read_file(const char *path)
{
	int fd = must(path, open(path, O_RDONLY));
	long len = 0, got;

	while ((got = must(path, read(fd, text + len, sizeof(text) - 1 - len))))
		len += got;
	text[len] = '\0';
	EXPECT_OK(close(fd));
	return text;
}

char *read_link(const char *path)
{
	text[must(path, sys(readlinkat, AT_FDCWD, path, text, sizeof(text) - 1))] = '\0';
	return text;
}

char *read_fdinfo(int fd)
{
	return read_file(format("/proc/self/fdinfo/%d", fd));
}

/* Gives 0 if all of @s was written, or else -errno. */
long put(int fd, const char *s)
{
	long done = write(fd, s, strlen(s));

	if (done < 0)
		return done;
	EXPECT_EQ(done, strlen(s));
	return 0;
}

long write_file(const char *path, const char *s)
{
	long fd = open(path, O_WRONLY), err;

	if (fd < 0)
		return fd;
	err = put(fd, s);
	EXPECT_OK(close(fd));
	return err;
}

/* Gives the new file, open for reading and writing at its start. */
int create(const char *path, const char *s)
{
	int fd = must(path, open(path, O_RDWR | O_CREAT | O_EXCL));

	EXPECT_OK(put(fd, s));
	EXPECT_OK(sys(lseek, fd, 0, SEEK_SET));
	return fd;
}

static struct statx *stat_at(int fd, const char *path, int flags)
{
	static struct statx st;

	memset(&st, 0xff, sizeof(st));
	must(*path ? path : "fstat", sys(statx, fd, path, flags, STATX_BASIC_STATS, &st));
	return &st;
}

/* Does not follow a symbolic link. */
struct statx *stat(const char *path)
{
	return stat_at(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW);
}

struct statx *fstat(int fd)
{
	return stat_at(fd, "", AT_EMPTY_PATH);
}

/* The number after @label. */
long field(const char *s, const char *label)
{
	return atol(expect_has("the text", s, label));
}

/* Numbered as in proc(5). */
long own_stat_field(int number)
{
	const char *s = read_file("/proc/self/stat");

	while (--number)
		s = EXPECT_HAS(s, " ");
	return atol(s);
}

/* The namespace takes the mount with it when the check ends. */
void enter_new_mount(const char *type, const char *options)
{
	EXPECT_OK(sys(unshare, CLONE_NEWNS));
	EXPECT_OK(mkdir("mount"));
	EXPECT_OK(sys(mount, "none", "mount", type, 0, options));
	EXPECT_OK(sys(chdir, "mount"));
}

/* Skips "." and "..", and gives NULL at the end. */
struct dirent *next_entry(struct dir *dir)
{
	struct dirent *entry;

	do {
		if (dir->at == dir->len) {
			dir->at = 0;
			dir->len = MUST(sys(getdents64, dir->fd, dir->buf, sizeof(dir->buf)));
			if (!dir->len)
				return NULL;
		}
		entry = (struct dirent *)(dir->buf + dir->at);
		/* 19 bytes of header, the name and its NUL, rounded up. */
		EXPECT_EQ(entry->size, (strlen(entry->name) + 27) & ~7);
		dir->at += entry->size;
	} while (streq(entry->name, ".") || streq(entry->name, ".."));
	return entry;
}

int count_entries(const char *path)
{
	struct dir dir = { must(path, open(path, O_DIRECTORY)) };
	int count = 0;

	while (next_entry(&dir))
		count++;
	EXPECT_OK(close(dir.fd));
	return count;
}

char *map(long pages, int prot, int flags, int fd)
{
	return (char *)MUST(sys(mmap, NULL, pages * PAGE, prot, flags, fd));
}

/* A pattern that does not repeat from page to page. */
static u8 next_byte(u32 *seed)
{
	*seed = *seed * 1664525 + 1013904223;
	return *seed >> 24;
}

void fill(void *buf, long len, u32 seed)
{
	for (u8 *p = buf; len--; p++)
		*p = next_byte(&seed);
}

bool filled(const void *buf, long len, u32 seed)
{
	for (const u8 *p = buf; len--; p++)
		if (*p != next_byte(&seed))
			return false;
	return true;
}

bool zeroed(const void *buf, long len)
{
	for (const u8 *p = buf; len--; p++)
		if (*p)
			return false;
	return true;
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
	for (;;) {
		char state = *EXPECT_HAS(read_file(format("/proc/%d/stat", pid)), ") ");

		if (state == 'S')
			return;
		EXPECT(state == 'R' || state == 'D');
		EXPECT_OK(sys(sched_yield));
	}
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
void spin(long cpu_nanoseconds)
{
	s64 end = now(CLOCK_THREAD_CPUTIME_ID) + cpu_nanoseconds;

	while (now(CLOCK_THREAD_CPUTIME_ID) < end)
		for (volatile int i = 0; i < 3000; i++)
			;
}
