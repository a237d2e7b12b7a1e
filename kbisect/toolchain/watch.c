/* Preloaded into a project's programs. In the folder $KBISECT_WATCH it adds the program's path to "ran",
 * and leaves a backtrace in "crash.PID" if the program dies of a fault. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <unwind.h>

#define MOST_FRAMES 40

static char folder[2048], program[2048], stack[1 << 17];
static int report, frames;

static int create(const char *name, int number)
{
	char path[sizeof folder + 32];

	snprintf(path, sizeof path, number ? "%s/%s.%d" : "%s/%s", folder, name, number);
	return open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
}

static void write_line(int file, const char *before, const char *path)
{
	char line[4200];
	int length = snprintf(line, sizeof line, "%s%.4096s\n", before, path);

	if (write(file, line, length) < 0)
		return;
}

static int write_if_inside(struct dl_phdr_info *module, size_t size, void *address)
{
	ElfW(Addr) offset = (ElfW(Addr))address - module->dlpi_addr;
	char number[24];

	for (const ElfW(Phdr) *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++)
		if (part->p_type == PT_LOAD && offset - part->p_vaddr < part->p_memsz) {
			snprintf(number, sizeof number, "%lx ", (unsigned long)offset);
			write_line(report, number, *module->dlpi_name ? module->dlpi_name : program);
			return 1;
		}
	return 0;
}

static _Unwind_Reason_Code write_frame(struct _Unwind_Context *context, void *unused)
{
	int is_exact = 0;
	char *address = (char *)_Unwind_GetIPInfo(context, &is_exact);

	dl_iterate_phdr(write_if_inside, address - !is_exact); /* a return address may lie past its function */
	return ++frames < MOST_FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void on_fault(int number)
{
	/* Unwinding bad code can fault too, so a copy does it. fork() would wait for malloc's locks. */
	long copy = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);

	if (!copy) {
		alarm(5);
		report = create("crash", getpid());
		_Unwind_Backtrace(write_frame, NULL);
		_exit(0);
	}
	waitpid(copy, NULL, 0);
	raise(number);
}

__attribute__((constructor)) static void start(void)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP };
	struct sigaction before, action = { .sa_handler = on_fault, .sa_flags = SA_ONSTACK | SA_RESETHAND };
	const char *wanted = getenv("KBISECT_WATCH");
	int ran;

	if (!wanted || readlink("/proc/self/exe", program, sizeof program - 1) < 0)
		return;
	snprintf(folder, sizeof folder, "%s", wanted);
	if ((ran = create("ran", 0)) < 0)
		return;
	write_line(ran, "", program);
	close(ran);
	sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = sizeof stack }, NULL);
	for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
		if (!sigaction(faults[i], NULL, &before) && before.sa_handler == SIG_DFL)
			sigaction(faults[i], &action, NULL);
}
