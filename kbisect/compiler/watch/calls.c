/* Captures the registers and the memory at each call of one function, if "breakpoints/INODE" asks for that.
 *
 * A trap takes the place of the function's first instruction. To let that instruction run, the trap moves
 * to a later one, and from there back. judge/program/capture.py writes the request and reads "calls.*". */
#include "watch.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <ucontext.h>

#define BLOCK 256
#define MOST_BLOCKS 128
#define MOST_ROOTS 80

typedef unsigned long word;

/* The addresses are those in the file. `registers` has places in the signal's context, and then a -1. */
static struct { long long first, second, trap, trap_size, most_calls, registers[9], variables[64]; } wanted;
static word base;
static char *armed, replaced[4];

static void arm(word address)
{
	if (armed) {
		memcpy(armed, replaced, wanted.trap_size);
		__builtin___clear_cache(armed, armed + sizeof replaced);
	}
	if ((armed = (char *)address)) {
		memcpy(replaced, armed, wanted.trap_size);
		memcpy(armed, &wanted.trap, wanted.trap_size);
		__builtin___clear_cache(armed, armed + sizeof replaced);
	}
}

/* Write the memory near the roots, and then near each address that it holds, nearest first. */
static void write_reachable_blocks(int report, const word *roots, int root_count)
{
	static word tried[4 * MOST_BLOCKS], blocks[MOST_BLOCKS][BLOCK / sizeof(word)];
	int tries = 0, count = 0, probe[2];

	if (pipe(probe))
		return;
	for (size_t next = 0; next < root_count + count * BLOCK / sizeof(word); next++) {
		word address = next < root_count ? roots[next] : ((word *)blocks)[next - root_count];

		for (word start = address & -BLOCK; start > 1 << 16 && start - (address & -BLOCK) <= BLOCK; start += BLOCK) {
			int seen = 0;

			while (seen < tries && tried[seen] != start)
				seen++;
			if (seen < tries || tries == 4 * MOST_BLOCKS || count == MOST_BLOCKS)
				continue;
			tried[tries++] = start;
			/* The kernel refuses a bad address, where reading it here would crash. */
			if (write(probe[1], (void *)start, BLOCK) == BLOCK && read(probe[0], blocks[count], BLOCK) == BLOCK) {
				write(report, &start, sizeof start);
				write(report, blocks[count++], BLOCK);
			}
		}
	}
	close(probe[0]);
	close(probe[1]);
}

/* A record is the file's base address, the arguments, each block after its address, and a 0. */
static void write_call(const word *context)
{
	word roots[MOST_ROOTS], end = 0;
	char path[REPORT_PATH];
	int count = 0, report;

	snprintf(path, sizeof path, "%s/calls.%lld.%d", folder, wanted.first, getpid());
	report = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
	for (; wanted.registers[count] >= 0; count++)
		roots[count] = context[wanted.registers[count]];
	write(report, &base, sizeof base);
	write(report, roots, count * sizeof(word));
	for (int i = 0; i < 64 && wanted.variables[i]; i++)
		roots[count++] = base + wanted.variables[i];
	write_reachable_blocks(report, roots, count);
	write(report, &end, sizeof end);
	close(report);
}

static void on_trap(int number, siginfo_t *about, void *context)
{
	int error = errno;

	if (about->si_addr != armed) {
		signal(number, SIG_DFL); /* the program's own, which now comes again */
	} else if ((word)armed == base + wanted.first) {
		write_call((const word *)&((ucontext_t *)context)->uc_mcontext);
		arm(--wanted.most_calls ? base + wanted.second : 0);
	} else {
		arm(base + wanted.first);
	}
	errno = error;
}

static int arm_if_asked(struct dl_phdr_info *module, size_t size, void *unused)
{
	struct sigaction action = { .sa_sigaction = on_trap, .sa_flags = SA_SIGINFO };
	word page = getpagesize();
	char path[REPORT_PATH];
	struct stat64 about;
	int request;

	if (stat64(*module->dlpi_name ? module->dlpi_name : program, &about))
		return 0;
	snprintf(path, sizeof path, "%s/breakpoints/%lld", folder, (long long)about.st_ino);
	if ((request = open(path, O_RDONLY | O_CLOEXEC)) < 0)
		return 0;
	base = module->dlpi_addr;
	if (read(request, &wanted, sizeof wanted) == sizeof wanted &&
	    !mprotect((void *)((base + wanted.first) & -page), (base + wanted.first) % page + 32,
		      PROT_READ | PROT_WRITE | PROT_EXEC)) {
		sigaction(SIGILL, &action, NULL);
		sigaction(SIGTRAP, &action, NULL);
		arm(base + wanted.first);
	}
	close(request);
	return 1;
}

void watch_calls(void)
{
	char path[REPORT_PATH];

	snprintf(path, sizeof path, "%s/breakpoints", folder);
	if (!access(path, F_OK))
		dl_iterate_phdr(arm_if_asked, NULL);
}
