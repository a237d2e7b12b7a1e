/*
 * The guest's /init: run each check and report on the console.
 *
 *	kbisect: start
 *	kbisect: ok NAME
 *	kbisect: FAIL NAME: DETAIL
 *	kbisect: done
 *
 * modules.c and state.c add lines of their own.
 *
 * With kbisect_checks=NAME on the kernel's command line only that check runs,
 * so kbisect_checks=none is a bare boot.
 */
#include <asm/termbits.h>
#include <linux/auxvec.h>
#include <linux/elf.h>

#include "check.h"

extern const struct check __start_checks[], __stop_checks[];

/* Shared with every process of the running check; the first failure stays. */
static struct report {
	int leader;
	char detail[240];
} *report;

void fail(const char *fmt, ...)
{
	__builtin_va_list args;

	/* After an exec the report is gone, and the exit status has to do. */
	if (!report)
		exit(1);

	if (!report->detail[0]) {
		__builtin_va_start(args, fmt);
		vformat(report->detail, sizeof(report->detail), fmt, args);
		__builtin_va_end(args);
	}
	/* The check may be waiting for something that we now will never do. */
	if (report->leader)
		sys(kill, report->leader, SIGKILL);
	exit(1);
}

void expect(const char *what, bool holds)
{
	if (!holds)
		fail("%s is false", what);
}

void expect_eq(const char *what, long got, long want)
{
	if (got != want)
		fail("%s gave %ld, expected %ld", what, got, want);
}

void expect_ge(const char *what, long got, long least)
{
	if (got < least)
		fail("%s gave %ld, expected at least %ld", what, got, least);
}

void expect_str(const char *what, const char *got, const char *want)
{
	if (!streq(got, want))
		fail("%s gave \"%s\", expected \"%s\"", what, got, want);
}

/* Gives what follows @part. */
const char *expect_has(const char *what, const char *text, const char *part)
{
	const char *rest = find(text, part);

	if (!rest)
		fail("%s lacks \"%s\"", what, part);
	return rest;
}

long must(const char *what, long result)
{
	if (is_error(result))
		fail("%s gave %ld", what, result);
	return result;
}

/* Output processing sends a newline apart from its line, and a printk could come between. */
static void make_console_raw(void)
{
	struct termios mode;

	if (ioctl(1, TCGETS, &mode))
		return;
	mode.c_oflag &= ~OPOST;
	ioctl(1, TCSETS, &mode);
}

void say(const char *text)
{
	char *line = format("kbisect: %s\r\n", text);
	long len = strlen(line);

	/* A detail can quote anything, and must stay one line. */
	for (long i = 0; i < len - 2; i++)
		if (line[i] < ' ' || line[i] > '~')
			line[i] = '?';
	write(1, line, len);
	/* Drain, or the next check's crash could take this line with it. */
	ioctl(1, TCSBRK, 1);
}

/* Errors are left for the checks that need the file system to report. */
static void mount_all(void)
{
	static const char *const mounts[][2] = {
		{ "proc", "/proc" }, { "sysfs", "/sys" }, { "tmpfs", "/tmp" },
		{ "devtmpfs", "/dev" }, { "devpts", "/dev/pts" },
	};

	for (int i = 0; i < ARRAY_SIZE(mounts); i++) {
		mkdir(mounts[i][1]);
		sys(mount, mounts[i][0], mounts[i][1], mounts[i][0]);
	}
}

/*
 * fork() copies the page tables of a file mapping only if it has been written to.
 * So write to our code, and spare each check the faults that would map it again.
 */
static void keep_code_mapped(void)
{
	Elf(Phdr) *segment = (void *)getauxval(AT_PHDR);

	for (long left = getauxval(AT_PHNUM); left--; segment++) {
		volatile char *start = (char *)(unsigned long)(segment->p_vaddr & -PAGE);
		long size = segment->p_vaddr + segment->p_memsz - (unsigned long)start;
		int prot = PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0);

		if (segment->p_type != PT_LOAD || segment->p_flags & PF_W ||
		    sys(mprotect, start, size, prot | PROT_WRITE))
			continue;
		*start = *start;
		sys(mprotect, start, size, prot);
		sys(madvise, start, size, MADV_POPULATE_READ);
	}
}

static void __noreturn enter(const struct check *check)
{
	report->leader = sys(getpid);
	if (check->needs_folder) {
		const char *folder = format("/tmp/%s", check->name);

		EXPECT_OK(mkdir(folder));
		EXPECT_OK(sys(chdir, folder));
	}
	check->run();
	exit(0);
}

static void run(const struct check *check, const char *only)
{
	int status = -1;
	long pid;

	if ((*only && !streq(only, check->name)) || (check->needs_path && access(check->needs_path, 0)))
		return;

	report->detail[0] = '\0';
	pid = fork();
	if (!pid)
		enter(check);
	if (pid > 0)
		sys(wait4, pid, &status);

	sys(kill, -1, SIGKILL);
	while (sys(wait4, -1, NULL, __WALL) > 0)
		;

	if (report->detail[0])
		say(format("FAIL %s: %s", check->name, report->detail));
	else if (status == -1)
		say(format("FAIL %s: could not fork and wait", check->name));
	else if (status & 0x7f)
		say(format("FAIL %s: killed by signal %d", check->name, status & 0x7f));
	else if (status)
		say(format("FAIL %s: exited with %d", check->name, status >> 8));
	else
		say(format("ok %s", check->name));
}

static void run_checks(const char *only)
{
	const struct check leftovers = { "leftovers", check_leftovers };
	const struct check state = { "state", check_state, .needs_path = "/expected" };
	const struct check *check;

	/* QEMU runs one CPU at a time, so each wait for the other costs a whole turn. */
	sys(sched_setaffinity, 0, sizeof(long), &(long){ 1 });
	mount_all();
	keep_code_mapped();
	report = (void *)map(1, PROT_RW, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1);
	/* What is left over shows only after all the others. */
	if (streq(only, leftovers.name))
		only = "";
	if (!*only || streq(only, "counts")) {
		count_objects();
		say("ok counts");
	}
	for (check = __start_checks; check < __stop_checks; check++)
		run(check, only);
	while ((check = next_module_check()))
		run(check, only);
	run(&state, only);
	run(&leftovers, only);
}

asm(".pushsection .text; .globl _start; .type _start, %function; _start: "
    START_ASM "; .popsection");

void __noreturn __attribute__((used)) start(long *stack)
{
	argv = (char **)(stack + 1);
	environ = argv + stack[0] + 1;
	PAGE = getauxval(AT_PAGESZ);

	if (*getenv("kbisect_exec"))
		exec_helper();

	make_console_raw();
	say("start");
	if (!streq(getenv("kbisect_checks"), "none"))
		run_checks(getenv("kbisect_checks"));
	say("done");
	pause_forever();
}
