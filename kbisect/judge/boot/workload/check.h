/*
 * How to write a check.
 *
 * A check runs as root in a process of its own, and ends at the first expectation
 * that fails in it or in a child. It need not clean up: its processes are killed
 * when it returns.
 *
 * It starts on the first CPU and stays there, unless it calls allow_cpus().
 *
 * A correct kernel must pass however slow its code is. So expect only lower
 * bounds on time, and nothing of scheduling order, addresses or free memory.
 *
 * Every probe pays for every check. Under QEMU the cost is in forks, and in calls
 * that copy to or from user space: on RISC-V each such copy flushes the TLB.
 */
#ifndef CHECK_H
#define CHECK_H

#include "lib.h"

struct check {
	const char *name;
	void (*run)(void);
	bool needs_folder;
	const char *needs_path;
};

/* CHECK("name") { ... } defines a check. The name becomes a finding's title. */
#define CHECK(name)		DEFINE("checks", __LINE__, name, false, NULL)
/* The same, started in /tmp/NAME, which is empty and on tmpfs. */
#define CHECK_IN_FOLDER(name)	DEFINE("checks", __LINE__, name, true, NULL)
/* The same, only on a kernel that has @path: not every config has every feature. */
#define CHECK_WITH(name, path)	DEFINE("checks", __LINE__, name, true, path)
/* What to do with a module between loading and unloading it. */
#define EXERCISE(module)	DEFINE("exercises", __LINE__, module, true, NULL)

#define DEFINE(...)		DEFINE_1(__VA_ARGS__)
#define DEFINE_1(table, line, name, folder, path)			\
	static void run_##line(void);					\
	static const struct check check_##line				\
	__attribute__((used, section(table), aligned(sizeof(long)))) =	\
		{ name, run_##line, folder, path };			\
	static void run_##line(void)

#define STRINGIFY_1(x)	#x
#define STRINGIFY(x)	STRINGIFY_1(x)
#define HERE		__FILE_NAME__ ":" STRINGIFY(__LINE__) ": "

#define EXPECT(cond)		expect(HERE #cond, !!(cond))
#define EXPECT_EQ(got, want)	expect_eq(HERE #got, (long)(got), (long)(want))
#define EXPECT_GE(got, least)	expect_ge(HERE #got, (long)(got), (long)(least))
#define EXPECT_STR(got, want)	expect_str(HERE #got, got, want)
#define EXPECT_HAS(text, part)	expect_has(HERE #text, text, part)
/* A call that must give 0, and one that must not fail, whose result is passed on. */
#define EXPECT_OK(call)		expect_eq(HERE #call, call, 0)
#define MUST(call)		must(HERE #call, call)

/* Run the statements in a child, and give its pid. */
#define SPAWN(...) ({			\
	int _pid = MUST(fork());	\
					\
	if (!_pid) {			\
		__VA_ARGS__;		\
		exit(0);		\
	}				\
	_pid;				\
})

void __noreturn fail(const char *fmt, ...) __attribute__((format(printf, 1, 2)));
void expect(const char *what, bool holds);
void expect_eq(const char *what, long got, long want);
void expect_ge(const char *what, long got, long least);
void expect_str(const char *what, const char *got, const char *want);
const char *expect_has(const char *what, const char *text, const char *part);
long must(const char *what, long result);

/* One line on the console, after "kbisect: ". */
void say(const char *text);

/* Gives the check for the next module, or NULL. */
const struct check *next_module_check(void);

/* /init runs these around the other checks. */
void count_objects(void);
void check_leftovers(void);
void check_state(void);

/* What /init does when a check executes it. */
void __noreturn exec_helper(void);

/*
 * Helpers, in check_*.c. They fail the check if a call fails, unless they pass
 * its result on. Text that they return lasts until the next such call.
 */
char *read_text(int fd);
char *read_file(const char *path);
char *read_link(const char *path);
char *read_fdinfo(int fd);
long put(int fd, const char *text);
long write_file(const char *path, const char *text);
int create(const char *path, const char *text);
struct statx *stat(const char *path);
struct statx *fstat(int fd);
long field(const char *text, const char *label);
long column(const char *text, int number);
void enter_new_mount(const char *type, const char *options);

/* What every file system must do, in the current folder. */
void check_io(void);
void check_listing(int files);

struct dirent {
	u64 ino;
	s64 next;
	unsigned short size;
	u8 type;
	char name[];
};

#define DT_DIR	4
#define DT_REG	8
#define DT_LNK	10

struct dir {
	int fd, at, len;
	char buf[1024] __attribute__((aligned(8)));
};

struct dirent *next_entry(struct dir *dir);
int count_entries(const char *path);

#define PROT_RW		(PROT_READ | PROT_WRITE)
#define MAP_ANON	(MAP_PRIVATE | MAP_ANONYMOUS)

char *map(long pages, int prot, int flags, int fd);
void fill(void *buf, long len, u32 seed);
bool filled(const void *buf, long len, u32 seed);
bool zeroed(const void *buf, long len);

#define SECOND_CPU	"/sys/devices/system/cpu/cpu1/online"

void allow_cpus(unsigned long set);
void set_limit(int resource, long limit);
int wait_for(int pid);
int wait_for_input(int fd);
void wait_until_asleep(int pid);
void __noreturn pause_forever(void);

struct thread {
	volatile int running;
	int tid;
};

void start_thread(struct thread *thread, void (*fn)(void));
void join_thread(struct thread *thread);

#define SIGBIT(sig)	(1ULL << ((sig) - 1))

void on_signal(int sig, void (*handler)(int, siginfo_t *, void *), unsigned long flags);
void ignore_signal(int sig);
void block_signals(u64 set);
siginfo_t *take_signal(int sig);
u64 pending_signals(void);

/* Run @fn(@arg), and give the signal that it raised; si_signo is 0 if none. */
siginfo_t *fault_of(void (*fn)(void *), void *arg);
siginfo_t *read_fault(void *addr);
siginfo_t *write_fault(void *addr);

s64 nanoseconds(const timespec *time);
s64 now(int clock);
void spin_briefly(void);
void spin(long cpu_nanoseconds);

#endif /* CHECK_H */
