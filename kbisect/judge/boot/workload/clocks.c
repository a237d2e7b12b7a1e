/* Reading and setting the clocks, through system calls and through the vDSO. */
#include <linux/auxvec.h>
#include <linux/elf.h>
#include <linux/resource.h>
#include <linux/times.h>
#include <linux/timex.h>

#include "check.h"

static const int clocks[] = {
	CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_BOOTTIME, CLOCK_TAI,
	CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC_COARSE,
	CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID,
};

static s64 from_timeval(const struct __kernel_old_timeval *time)
{
	return time->tv_sec * SEC + time->tv_usec * 1000;
}

CHECK("clocks")
{
	struct rusage usage;
	struct tms used;
	timespec step;
	s64 before;

	for (int i = 0; i < ARRAY_SIZE(clocks); i++) {
		EXPECT_OK(sys(clock_getres, clocks[i], &step));
		EXPECT(nanoseconds(&step) > 0 && nanoseconds(&step) <= 10 * MSEC);
		before = now(clocks[i]);
		while (now(clocks[i]) == before)
			spin_briefly();
		EXPECT(now(clocks[i]) > before);
	}
	EXPECT_EQ(sys(clock_gettime, 99, &step), -EINVAL);
	EXPECT_EQ(sys(clock_gettime, CLOCK_REALTIME, NULL), -EFAULT);

	before = now(CLOCK_MONOTONIC_COARSE);
	EXPECT(before <= now(CLOCK_MONOTONIC));
	EXPECT(before <= now(CLOCK_BOOTTIME));

	spin(12 * MSEC);
	EXPECT_OK(sys(getrusage, RUSAGE_SELF, &usage));
	before = from_timeval(&usage.ru_utime) + from_timeval(&usage.ru_stime);
	EXPECT(before >= 10 * MSEC && before <= now(CLOCK_PROCESS_CPUTIME_ID));
	sys(times, &used);
	EXPECT_GE(used.tms_utime + used.tms_stime, 1);
	EXPECT_EQ(used.tms_cutime + used.tms_cstime, 0);
}

/* Whether @clock leads the monotonic one by @least to @most, however long a reading takes. */
static bool is_ahead(int clock, s64 least, s64 most)
{
	s64 before = now(CLOCK_MONOTONIC), time = now(clock), after = now(CLOCK_MONOTONIC);

	return time - before >= least && time - after <= most;
}

CHECK("clock-set")
{
	struct __kernel_timex adjust = { .modes = ADJ_SETOFFSET | ADJ_TAI, .constant = 37 };
	timespec date = { 1700000000, 5 };
	s64 least, most;

	most = nanoseconds(&date) - now(CLOCK_MONOTONIC);
	EXPECT_OK(sys(clock_settime, CLOCK_REALTIME, &date));
	least = nanoseconds(&date) - now(CLOCK_MONOTONIC);
	EXPECT(is_ahead(CLOCK_REALTIME, least, most));

	adjust.time.tv_sec = 1000;
	MUST(sys(clock_adjtime, CLOCK_REALTIME, &adjust));
	EXPECT(adjust.tai == 37 && adjust.tick == 10000 && adjust.freq == 0);
	EXPECT(is_ahead(CLOCK_REALTIME, least + 1000 * SEC, most + 1000 * SEC));
	EXPECT(is_ahead(CLOCK_TAI, least + 1037 * SEC, most + 1037 * SEC));

	EXPECT_EQ(sys(clock_settime, CLOCK_MONOTONIC, &date), -EINVAL);
	date.tv_nsec = SEC;
	EXPECT_EQ(sys(clock_settime, CLOCK_REALTIME, &date), -EINVAL);
}

/* The whole file is mapped, section headers included. */
static void *vdso_function(const char *name)
{
	char *base = (char *)getauxval(AT_SYSINFO_EHDR);
	Elf(Ehdr) *header = (void *)base;
	Elf(Shdr) *sections;

	EXPECT(base && !memcmp(base, ELFMAG, SELFMAG));
	sections = (void *)(base + header->e_shoff);
	for (Elf(Shdr) *table = sections; table < sections + header->e_shnum; table++) {
		Elf(Sym) *sym = (void *)(base + table->sh_offset);
		Elf(Sym) *end = (void *)(base + table->sh_offset + table->sh_size);

		if (table->sh_type != SHT_DYNSYM)
			continue;
		for (; sym < end; sym++)
			if (streq(base + sections[table->sh_link].sh_offset + sym->st_name, name))
				return base + sym->st_value - table->sh_addr + table->sh_offset;
	}
	fail("the vDSO lacks %s", name);
}

CHECK("vdso-clock")
{
	int (*gettime)(int, timespec *) = vdso_function(VDSO_CLOCK_GETTIME);
	int (*getres)(int, struct __kernel_old_timespec *) = vdso_function(VDSO("clock_getres"));
	struct __kernel_old_timespec vdso_step;
	timespec time, step;

	for (int i = 0; i < ARRAY_SIZE(clocks); i++) {
		s64 before = now(clocks[i]);

		time = (timespec){ -1, -1 };
		EXPECT_OK(gettime(clocks[i], &time));
		EXPECT(before <= nanoseconds(&time) && nanoseconds(&time) <= now(clocks[i]));

		vdso_step = (struct __kernel_old_timespec){ -1, -1 };
		EXPECT_OK(getres(clocks[i], &vdso_step));
		EXPECT_OK(sys(clock_getres, clocks[i], &step));
		EXPECT_EQ(vdso_step.tv_sec, 0);
		EXPECT_EQ(vdso_step.tv_nsec, step.tv_nsec);
	}
	EXPECT_OK(getres(CLOCK_MONOTONIC, NULL));
	EXPECT_EQ(gettime(99, &time), -EINVAL);
	EXPECT_EQ(getres(99, &vdso_step), -EINVAL);
}

CHECK("vdso-timeofday")
{
	int (*get)(struct __kernel_old_timeval *, struct timezone *) =
		vdso_function(VDSO("gettimeofday"));
	struct __kernel_old_timeval before, time = { -1, -1 }, after;
	struct timezone zone = { 0, 0 };

	/* The first zone that is set also moves the clock, unless it is UTC. */
	EXPECT_OK(sys(settimeofday, NULL, &zone));
	zone = (struct timezone){ 120, 1 };
	EXPECT_OK(sys(settimeofday, NULL, &zone));
	zone = (struct timezone){};

	EXPECT_OK(sys(gettimeofday, &before));
	EXPECT_OK(get(&time, &zone));
	EXPECT_OK(sys(gettimeofday, &after));
	EXPECT(from_timeval(&before) <= from_timeval(&time));
	EXPECT(from_timeval(&time) <= from_timeval(&after));
	EXPECT(from_timeval(&after) <= now(CLOCK_REALTIME));
	EXPECT(zone.tz_minuteswest == 120 && zone.tz_dsttime == 1);
	EXPECT_OK(get(NULL, NULL));
}
