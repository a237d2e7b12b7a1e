/* Mappings, their protection, and advice about them. */
#include <linux/resource.h>

#include "check.h"

/* A bit for each page that is in memory. */
static long resident(char *addr, int pages)
{
	u8 in[16];
	long bits = 0;

	EXPECT_OK(sys(mincore, addr, pages * PAGE, in));
	for (int i = 0; i < pages; i++)
		bits |= (in[i] & 1) << i;
	return bits;
}

static void touch(char *addr, int pages)
{
	for (int i = 0; i < pages; i++)
		addr[i * PAGE] = i + 1;
}

static const char *range(char *start, int pages)
{
	return format("%lx-%lx", (long)start, (long)start + pages * PAGE);
}

CHECK("mmap-protect")
{
	char *p = map(5, PROT_NONE, MAP_ANON, -1) + PAGE;
	siginfo_t *fault;

	EXPECT_OK(sys(mprotect, p, 3 * PAGE, PROT_RW));
	EXPECT(zeroed(p, PAGE));
	touch(p, 3);
	EXPECT_OK(sys(mprotect, p + PAGE, PAGE, PROT_READ));
	EXPECT_HAS(read_file("/proc/self/maps"), format("%s r--p 00000000 ", range(p + PAGE, 1)));
	fault = write_fault(p + PAGE + 8);
	EXPECT_EQ(fault->si_signo, SIGSEGV);
	EXPECT_EQ(fault->si_code, SEGV_ACCERR);
	EXPECT_EQ(fault->si_addr, p + PAGE + 8);
	EXPECT_EQ(p[PAGE], 2);
	EXPECT_EQ(read_fault(p - 1)->si_code, SEGV_ACCERR);
	EXPECT_EQ(sys(getcwd, p + PAGE, 100), -EFAULT);

	EXPECT_OK(sys(mprotect, p + PAGE, PAGE, PROT_RW));
	EXPECT_HAS(read_file("/proc/self/maps"), format("%s rw-p", range(p, 3)));
	EXPECT_EQ(write_fault(p + PAGE)->si_signo, 0);
	EXPECT_OK(sys(munmap, p + PAGE, PAGE));
	EXPECT_EQ(read_fault(p + PAGE)->si_code, SEGV_MAPERR);
	EXPECT(p[0] == 1 && p[2 * PAGE] == 3);
	EXPECT_EQ(sys(mprotect, p, 3 * PAGE, PROT_RW), -ENOMEM);
	EXPECT_EQ(sys(mmap, p, PAGE, PROT_RW, MAP_ANON | MAP_FIXED_NOREPLACE, -1), -EEXIST);
	EXPECT_EQ(sys(mmap, p, 2 * PAGE, PROT_RW, MAP_ANON | MAP_FIXED, -1), p);
	EXPECT(p[0] == 0 && p[2 * PAGE] == 3);
	EXPECT_EQ(sys(mmap, NULL, 0, PROT_RW, MAP_ANON, -1), -EINVAL);
	EXPECT_EQ(sys(munmap, p + 1, PAGE), -EINVAL);
}

CHECK("mmap-fork")
{
	char *private = map(3, PROT_RW, MAP_ANON, -1);
	char *shared = map(1, PROT_RW, MAP_SHARED | MAP_ANONYMOUS, -1);

	touch(private, 3);
	fill(private, PAGE, 5);
	EXPECT_OK(sys(madvise, private + PAGE, PAGE, MADV_WIPEONFORK));
	EXPECT_OK(sys(madvise, private + 2 * PAGE, PAGE, MADV_DONTFORK));
	EXPECT_EQ(wait_for(SPAWN(
		private[PAGE - 1]++;
		EXPECT(filled(private, PAGE - 1, 5));
		EXPECT_EQ(private[PAGE], 0);
		EXPECT_EQ(sys(msync, private + 2 * PAGE, PAGE, MS_ASYNC), -ENOMEM);
		*shared = 9)), EXITED(0));
	EXPECT(filled(private, PAGE, 5));
	EXPECT_EQ(private[PAGE], 2);
	EXPECT_EQ(*shared, 9);
}

CHECK_IN_FOLDER("mmap-file")
{
	int fd = create("file", "text"), read_only = MUST(open("file", O_RDONLY));
	char *shared = map(3, PROT_RW, MAP_SHARED, fd);
	char *private = map(3, PROT_RW, MAP_PRIVATE, fd);

	shared[0] = 'n';
	EXPECT_STR(private, "next");
	private[2] = 's';
	EXPECT_STR(private, "nest");
	EXPECT_STR(read_file("file"), "next");
	EXPECT_STR(read_link(format("/proc/self/map_files/%s", range(shared, 3))),
		   "/tmp/mmap-file/file");
	EXPECT_GE(count_entries("/proc/self/map_files"), 3);

	EXPECT_EQ(read_fault(shared + PAGE)->si_signo, SIGBUS);
	EXPECT_OK(sys(ftruncate, fd, 3 * PAGE));
	touch(shared, 3);
	EXPECT_OK(sys(madvise, shared + PAGE, PAGE, MADV_REMOVE));
	EXPECT_EQ(resident(shared, 3), 5);
	EXPECT_EQ(shared[PAGE], 0);

	/* Reclaim unmaps the pages, and with no swap must keep their contents. */
	EXPECT_OK(sys(madvise, shared, 3 * PAGE, MADV_PAGEOUT));
	EXPECT_OK(sys(madvise, shared, 3 * PAGE, MADV_WILLNEED));
	EXPECT(shared[0] == 1 && shared[2 * PAGE] == 3);

	EXPECT_OK(sys(ftruncate, fd, 0));
	EXPECT_EQ(read_fault(private)->si_signo, SIGBUS);
	EXPECT_EQ(sys(mmap, NULL, PAGE, PROT_RW, MAP_SHARED, read_only), -EACCES);
	EXPECT_EQ(sys(mprotect, map(1, PROT_READ, MAP_SHARED, read_only), PAGE, PROT_RW), -EACCES);
}

static void check_mremap(void)
{
	long far = 4 << 20;
	char *p = (char *)MUST(sys(mmap, NULL, 2 * far, PROT_RW, MAP_ANON, -1)), *q;

	touch(p, 4);
	EXPECT_EQ(sys(mremap, p, 2 * far, 2 * PAGE), p);
	EXPECT_EQ(sys(mremap, p, 2 * PAGE, 4 * PAGE), p);
	EXPECT(p[PAGE] == 2 && p[2 * PAGE] == 0);
	EXPECT_EQ(sys(mremap, p, PAGE, 2 * PAGE), -ENOMEM);
	q = p + far;
	EXPECT_EQ(sys(mremap, p, 4 * PAGE, 5 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, q), q);
	EXPECT(q[0] == 1 && q[PAGE] == 2 && q[4 * PAGE] == 0);
	EXPECT_EQ(sys(mremap, p, PAGE, PAGE), -EFAULT);
	p = (char *)MUST(sys(mremap, q, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP));
	EXPECT(p[0] == 1 && q[0] == 0);
}

/* Enough mappings to split the nodes of their tree, and to join them again. */
CHECK("mmap-many")
{
	enum { PAGES = 80 };
	char *p = map(PAGES, PROT_RW, MAP_ANON, -1);

	for (int i = 1; i < PAGES; i += 2)
		EXPECT_OK(sys(mprotect, p + i * PAGE, PAGE, PROT_READ));
	EXPECT_OK(sys(munmap, p + 10 * PAGE, 50 * PAGE));
	for (int i = 0; i < PAGES; i += 9)
		EXPECT_EQ(sys(msync, p + i * PAGE, PAGE, MS_ASYNC),
			  i >= 10 && i < 60 ? -ENOMEM : 0);
	EXPECT_EQ(sys(mmap, p + 10 * PAGE, 50 * PAGE, PROT_RW, MAP_ANON, -1), p + 10 * PAGE);
	EXPECT_OK(sys(mprotect, p, PAGES * PAGE, PROT_READ | PROT_EXEC));
	EXPECT_HAS(read_file("/proc/self/maps"), format("%s r-xp", range(p, PAGES)));
}

CHECK("madvise")
{
	char *p = map(8, PROT_RW, MAP_ANON, -1);
	struct iovec all = { p, 8 * PAGE };

	EXPECT_EQ(resident(p, 8), 0);
	EXPECT_OK(sys(madvise, p, 4 * PAGE, MADV_POPULATE_WRITE));
	EXPECT_EQ(resident(p, 8), 0x0f);
	touch(p, 8);
	EXPECT_OK(sys(madvise, p + PAGE, 2 * PAGE, MADV_DONTNEED));
	EXPECT_EQ(resident(p, 8), 0xf9);
	EXPECT(p[0] == 1 && p[PAGE] == 0 && p[3 * PAGE] == 4);

	/* A freed page may be reclaimed, unless it is written again. */
	EXPECT_OK(sys(madvise, p + 4 * PAGE, 2 * PAGE, MADV_FREE));
	p[5 * PAGE] = 50;
	EXPECT_EQ(sys(process_madvise, MUST(sys(pidfd_open, sys(getpid))), &all, 1, MADV_COLD),
		  8 * PAGE);
	EXPECT_OK(sys(madvise, p, 8 * PAGE, MADV_PAGEOUT));
	EXPECT(p[4 * PAGE] == 0 || p[4 * PAGE] == 5);
	EXPECT(p[0] == 1 && p[5 * PAGE] == 50 && p[7 * PAGE] == 8);
	EXPECT_EQ(sys(madvise, p, PAGE, 999), -EINVAL);
}

static long locked_bytes(void)
{
	return field(read_file("/proc/self/status"), "VmLck:") << 10;
}

CHECK("mlock")
{
	char *p = map(8, PROT_RW, MAP_ANON, -1);

	EXPECT_OK(sys(mlock, p + PAGE, 2 * PAGE));
	EXPECT_OK(sys(mlock2, p + 4 * PAGE, 3 * PAGE, MLOCK_ONFAULT));
	p[5 * PAGE] = 1;
	EXPECT_EQ(resident(p, 8), 0x26);
	EXPECT_EQ(locked_bytes(), 5 * PAGE);
	EXPECT_EQ(sys(madvise, p + PAGE, PAGE, MADV_DONTNEED), -EINVAL);
	EXPECT_OK(sys(munlock, p, 5 * PAGE));
	EXPECT_OK(sys(madvise, p + PAGE, PAGE, MADV_DONTNEED));
	EXPECT_OK(sys(mlockall, MCL_FUTURE));
	EXPECT_EQ(resident(map(2, PROT_RW, MAP_SHARED | MAP_ANONYMOUS, -1), 2), 3);
	EXPECT_OK(sys(munlockall));
	EXPECT_EQ(locked_bytes(), 0);

	set_limit(RLIMIT_MEMLOCK, PAGE);
	EXPECT_OK(sys(setuid, 1000));
	EXPECT_OK(sys(mlock, p, PAGE));
	EXPECT_EQ(sys(mlock, p, 2 * PAGE), -ENOMEM);
}

static void check_heap_and_stack(void)
{
	char *heap = (char *)((sys(brk, 0) + PAGE - 1) & -PAGE);
	volatile char *deep = (char *)__builtin_frame_address(0) - (512 << 10);

	EXPECT_EQ(sys(brk, heap + 3 * PAGE), heap + 3 * PAGE);
	touch(heap, 3);
	EXPECT_HAS(read_file("/proc/self/maps"), "[heap]\n");
	EXPECT_EQ(sys(brk, heap + PAGE), heap + PAGE);
	EXPECT_EQ(sys(brk, heap + 2 * PAGE), heap + 2 * PAGE);
	EXPECT(heap[0] == 1 && heap[PAGE] == 0);
	EXPECT_EQ(sys(brk, -PAGE), heap + 2 * PAGE);

	EXPECT_EQ(*deep, 0);
	*deep = 1;
	EXPECT_GE(field(read_file("/proc/self/status"), "VmStk:"), 512);
}

CHECK("mmap-resize")
{
	check_mremap();
	check_heap_and_stack();
}

CHECK("page-monitor")
{
	char *p = map(4, PROT_NONE, MAP_ANON, -1) + PAGE;
	int fd = MUST(open("/proc/self/pagemap", O_RDONLY));
	unsigned long number = (unsigned long)p;
	u64 entry[2], users;
	const char *ours;

	EXPECT_OK(sys(mprotect, p, 2 * PAGE, PROT_RW));
	touch(p, 1);
	ours = EXPECT_HAS(read_file("/proc/self/smaps"), range(p, 2));
	EXPECT_EQ(field(ours, "Size:"), 2 * PAGE >> 10);
	EXPECT_EQ(field(ours, "Pss:"), PAGE >> 10);
	EXPECT_EQ(field(ours, "Private_Dirty:"), PAGE >> 10);
	EXPECT_GE(field(read_file("/proc/self/smaps_rollup"), "Anonymous:"), PAGE >> 10);
	EXPECT_OK(write_file("/proc/self/clear_refs", "1"));
	EXPECT_EQ(field(EXPECT_HAS(read_file("/proc/self/smaps"), range(p, 2)), "Referenced:"), 0);

	/* The top bit says that the page is present, and the low ones where. */
	for (long size = PAGE; size > 1; size >>= 1)
		number >>= 1;
	MUST(sys(lseek, fd, number * 8, SEEK_SET));
	EXPECT_EQ(read(fd, entry, sizeof(entry)), sizeof(entry));
	EXPECT(entry[0] >> 63 && !(entry[1] >> 63));
	fd = MUST(open("/proc/kpagecount", O_RDONLY));
	MUST(sys(lseek, fd, (u32)entry[0] * 8UL, SEEK_SET));
	EXPECT_EQ(read(fd, &users, sizeof(users)), sizeof(users));
	EXPECT_EQ(users, 1);
}
