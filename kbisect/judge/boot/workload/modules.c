/*
 * A check for each module: load it, exercise it and unload it.
 *
 * Each line of /modules/order names a module, after those that it needs. So
 * that the host can tell whose code is at an address, each load says
 *
 *	kbisect: loading NAME MARK
 *	kbisect: section NAME ADDRESS
 *
 * MARK is an address that runs just then and never again, for the trace.
 */
#include <linux/auxvec.h>
#include <linux/elf.h>

#include "check.h"

#define MAX_CHAIN	32
#define MARKS		0x20000000UL

extern const struct check __start_exercises[], __stop_exercises[];

static char order[32768], *rest_of_order;
static char *chain[MAX_CHAIN];
static int chain_length, earlier_loads;

static void __attribute__((aligned(64))) do_nothing(void)
{
	asm volatile("");
}

/* Runs do_nothing() from another mapping of our own file. */
static unsigned long mark(int number)
{
	unsigned long here = (unsigned long)do_nothing, page = MARKS + number * PAGE;
	/* The program headers lie in the file's first page. */
	unsigned long offset = here - (getauxval(AT_PHDR) & -PAGE);

	EXPECT_EQ(sys(mmap, page, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED_NOREPLACE,
		      MUST(open("/init", O_RDONLY)), MMAP_OFFSET(offset & -PAGE)), page);
	((void (*)(void))(page + (here & (PAGE - 1))))();
	return page + (here & (PAGE - 2));
}

static void say_sections(const char *name)
{
	struct dir dir = { open(format("/sys/module/%s/sections", name), O_DIRECTORY) };
	struct dirent *section;

	while (dir.fd >= 0 && (section = next_entry(&dir))) {
		if (find(section->name, "text")) {
			char *address = read_file(format("/sys/module/%s/sections/%s", name, section->name));

			address[strlen(address) - 1] = '\0';
			say(format("section %s %s", section->name, address));
		}
	}
}

static void load(const char *name, int number)
{
	int fd = MUST(open(format("/modules/%s.ko", name), O_RDONLY));

	say(format("loading %s %lx", name, mark(number)));
	/* An earlier check may have had to leave it there. */
	if (access(format("/sys/module/%s/initstate", name), 0))
		must(format("loading %s", name), sys(finit_module, fd, "", 0));
	say_sections(name);
	EXPECT_STR(read_file(format("/sys/module/%s/initstate", name)), "live\n");
	EXPECT_HAS(EXPECT_HAS(read_file("/proc/modules"), name), " Live ");
}

/* It has no exit function, or is used by one that has none. Its line then has a list with commas. */
static bool is_there_for_good(const char *name)
{
	const char *line = read_file("/proc/modules"), *comma;

	while (!skip_prefix(line, format("%s ", name)))
		line = EXPECT_HAS(line, "\n");
	comma = find(line, ",");
	return comma && comma < find(line, "\n");
}

static void unload(const char *name)
{
	timespec moment = { 0, 10 * MSEC };
	long err;

	if (is_there_for_good(name))
		return;
	/* Its last user may go only after a grace period. */
	while ((err = sys(delete_module, name, O_NONBLOCK)) == -EWOULDBLOCK)
		sys(clock_nanosleep, CLOCK_MONOTONIC, 0, &moment);
	if (err == -ENOSYS)
		return;
	must(format("unloading %s", name), err);
	EXPECT_EQ(access(format("/sys/module/%s/initstate", name), 0), -ENOENT);
}

static void check_module(void)
{
	const struct check *exercise = __start_exercises;

	/* A load flushes every CPU's caches dozens of times, and would wait a turn for each. */
	write_file(SECOND_CPU, "0");
	for (int i = 0; i < chain_length; i++)
		load(chain[i], earlier_loads + i);
	/* In a child, so that all it has opened is closed. */
	for (; exercise < __stop_exercises; exercise++)
		if (streq(exercise->name, chain[chain_length - 1]))
			EXPECT_EQ(wait_for(SPAWN(exercise->run())), EXITED(0));
	for (int i = chain_length; i--;)
		unload(chain[i]);
}

static void read_chain(void)
{
	bool is_last = false;

	earlier_loads += chain_length;
	for (chain_length = 0; !is_last && chain_length < MAX_CHAIN; *rest_of_order++ = '\0') {
		chain[chain_length++] = rest_of_order;
		while (*rest_of_order > ' ')
			rest_of_order++;
		is_last = *rest_of_order != ' ';
	}
}

const struct check *next_module_check(void)
{
	static char name[80];
	static const struct check check = { name, check_module, true };

	if (!rest_of_order) {
		int fd = open("/modules/order", O_RDONLY);

		read(fd, order, sizeof(order) - 2);
		close(fd);
		rest_of_order = order;
	}
	if (!*rest_of_order)
		return NULL;
	read_chain();
	memcpy(name, format("module-%s", chain[chain_length - 1]), sizeof(name) - 1);
	return &check;
}
