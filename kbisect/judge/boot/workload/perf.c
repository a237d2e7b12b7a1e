/* Software perf events. */
#include <linux/perf_event.h>
#include <linux/poll.h>
#include <linux/prctl.h>

#include "check.h"

#define PERF	"/proc/sys/kernel/perf_event_paranoid"

static int open_event(struct perf_event_attr *attr, int config, int leader)
{
	attr->type = PERF_TYPE_SOFTWARE;
	attr->size = sizeof(*attr);
	attr->config = config;
	return MUST(sys(perf_event_open, attr, 0, -1, leader));
}

static long count(int fd)
{
	u64 value;

	EXPECT_EQ(read(fd, &value, sizeof(value)), sizeof(value));
	return value;
}

static char *cause_faults(int pages)
{
	char *p = map(pages, PROT_RW, MAP_ANON, -1);

	for (int i = 0; i < pages; i++)
		p[i * PAGE] = 1;
	return p;
}

CHECK_WITH("perf-count", PERF)
{
	struct perf_event_attr attr = { .disabled = 1, .inherit = 1 };
	int faults = open_event(&attr, PERF_COUNT_SW_PAGE_FAULTS, -1), leader;
	struct { u64 events, enabled, value[2]; } group;
	long before;

	cause_faults(2);
	EXPECT_EQ(count(faults), 0);
	EXPECT_OK(ioctl(faults, PERF_EVENT_IOC_ENABLE, 0));
	cause_faults(5);
	EXPECT_GE(count(faults), 5);
	EXPECT_EQ(wait_for(SPAWN(cause_faults(30))), EXITED(0));
	EXPECT_OK(sys(prctl, PR_TASK_PERF_EVENTS_DISABLE));
	before = count(faults);
	EXPECT_GE(before, 35);
	cause_faults(2);
	EXPECT_EQ(count(faults), before);
	EXPECT_OK(ioctl(faults, PERF_EVENT_IOC_RESET, 0));
	EXPECT(count(faults) < before);
	EXPECT_OK(close(faults));

	attr = (struct perf_event_attr){
		.disabled = 1,
		.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED,
	};
	leader = open_event(&attr, PERF_COUNT_SW_TASK_CLOCK, -1);
	attr.disabled = 0;
	open_event(&attr, PERF_COUNT_SW_CPU_CLOCK, leader);
	EXPECT_OK(ioctl(leader, PERF_EVENT_IOC_ENABLE, PERF_IOC_FLAG_GROUP));
	spin(2 * MSEC);
	EXPECT_OK(ioctl(leader, PERF_EVENT_IOC_DISABLE, PERF_IOC_FLAG_GROUP));
	EXPECT_EQ(read(leader, &group, sizeof(group)), sizeof(group));
	EXPECT(group.events == 2 && group.enabled >= MSEC);
	EXPECT(group.value[0] >= MSEC && group.value[1] >= MSEC);
	EXPECT_OK(close(leader));
}

struct sample {
	struct perf_event_header header;
	u32 pid, tid;
	u64 time, addr, period, depth;
};

CHECK_WITH("perf-sample", PERF)
{
	struct perf_event_attr attr = {
		.sample_period = 1000, .wakeup_events = 1, .disabled = 1,
		.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR |
			       PERF_SAMPLE_PERIOD | PERF_SAMPLE_CALLCHAIN,
		.mmap = 1, .comm = 1, .task = 1, .context_switch = 1, .sample_id_all = 1,
		.use_clockid = 1, .clockid = CLOCK_MONOTONIC, .mmap_data = 1,
	};
	int fd = open_event(&attr, PERF_COUNT_SW_PAGE_FAULTS, -1), self = sys(getpid);
	struct perf_event_mmap_page *ring = (void *)map(9, PROT_RW, MAP_SHARED, fd);
	s64 start = now(CLOCK_MONOTONIC);
	u64 period = 1;
	u32 types = 0;
	int hits = 0;
	char *page;

	EXPECT_OK(ioctl(fd, PERF_EVENT_IOC_PERIOD, &period));
	EXPECT_OK(ioctl(fd, PERF_EVENT_IOC_ENABLE, 0));
	page = cause_faults(1);
	EXPECT_OK(sys(prctl, PR_SET_NAME, "sampled"));
	EXPECT_EQ(wait_for(SPAWN()), EXITED(0));
	EXPECT_OK(ioctl(fd, PERF_EVENT_IOC_DISABLE, 0));
	EXPECT_EQ(wait_for_input(fd), POLLIN);

	EXPECT_EQ(ring->data_offset, PAGE);
	for (long at = 0; at < ring->data_head;) {
		struct sample *record = (void *)((char *)ring + PAGE + at);

		EXPECT(record->header.size && record->header.type < 32);
		at += record->header.size;
		types |= 1 << record->header.type;
		if (record->header.type == PERF_RECORD_COMM)
			EXPECT_STR((char *)&record->time, "sampled");
		if (record->header.type != PERF_RECORD_SAMPLE)
			continue;
		EXPECT(record->pid == self && record->tid == self);
		EXPECT(record->time >= start && record->period == 1 && record->depth >= 2);
		hits += record->addr == (unsigned long)page;
	}
	EXPECT_EQ(hits, 1);
	EXPECT_EQ(types & ~(1 << PERF_RECORD_SWITCH),
		  1 << PERF_RECORD_SAMPLE | 1 << PERF_RECORD_MMAP |
		  1 << PERF_RECORD_COMM | 1 << PERF_RECORD_FORK);
	EXPECT_OK(sys(munmap, ring, 9 * PAGE));
}
