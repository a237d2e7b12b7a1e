/*
 * The runtime for a test case that is built with -fsanitize=kernel-address.
 *
 * The usual AddressSanitizer does not start under QEMU's user mode on every arch. This one checks only the
 * stack and the variables, which is all the memory that a test case has.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define SHADOW(address) ((signed char *)(((address) >> 3) + SHADOW_OFFSET))
#define STACK_REACH (1 << 20)
#define LARGEST_PAGE 65536

extern char __executable_start[], _end[];
static struct { uintptr_t start, end; } areas[2];

struct global {
	uintptr_t start, size, size_with_redzone, unused[5];
};

static void cover(int area, uintptr_t start, uintptr_t end)
{
	uintptr_t first = (uintptr_t)SHADOW(start) & -LARGEST_PAGE;

	if (mmap((void *)first, (uintptr_t)SHADOW(end) + 1 - first, PROT_READ | PROT_WRITE,
		 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
		abort();
	areas[area].start = start, areas[area].end = end;
}

static void start(void)
{
	uintptr_t here = (uintptr_t)__builtin_frame_address(0);

	cover(0, here - STACK_REACH, here + STACK_REACH);
	cover(1, (uintptr_t)__executable_start, (uintptr_t)_end);
}
__attribute__((used, section(".preinit_array"))) static void (*const before_all)(void) = start;

static void check(uintptr_t address, uintptr_t size)
{
	for (uintptr_t at = address; at < address + size; at++)
		for (int area = 0; area < 2; area++)
			if (at >= areas[area].start && at < areas[area].end && *SHADOW(at) && (int)(at & 7) >= *SHADOW(at)) {
				puts("an access lies outside its object");
				exit(3);
			}
}

#define ACCESS(size) \
	void __asan_load##size##_noabort(uintptr_t address) { check(address, size); } \
	void __asan_store##size##_noabort(uintptr_t address) { check(address, size); }
ACCESS(1) ACCESS(2) ACCESS(4) ACCESS(8) ACCESS(16)
void __asan_loadN_noabort(uintptr_t address, uintptr_t size) { check(address, size); }
void __asan_storeN_noabort(uintptr_t address, uintptr_t size) { check(address, size); }

void __asan_register_globals(const struct global *globals, uintptr_t count)
{
	for (const struct global *one = globals; one < globals + count; one++) {
		uintptr_t end = one->start + one->size;

		memset(SHADOW(end), -1, SHADOW(one->start + one->size_with_redzone) - SHADOW(end));
		if (end & 7)
			*SHADOW(end) = end & 7;
	}
}

void __asan_unregister_globals(void) {}
void __asan_handle_no_return(void) {}

void __asan_poison_stack_memory(uintptr_t address, uintptr_t size) { memset(SHADOW(address), -1, (size + 7) >> 3); }

void __asan_unpoison_stack_memory(uintptr_t address, uintptr_t size)
{
	memset(SHADOW(address), 0, size >> 3);
	if (size & 7)
		*SHADOW(address + size) = size & 7;
}

/* The test case's calls of memcpy, memmove and memset are renamed to these. */
void *checked_memmove(void *to, const void *from, size_t size)
{
	check((uintptr_t)to, size), check((uintptr_t)from, size);
	return memmove(to, from, size);
}

void *checked_memcpy(void *to, const void *from, size_t size) { return checked_memmove(to, from, size); }

void *checked_memset(void *to, int byte, size_t size)
{
	check((uintptr_t)to, size);
	return memset(to, byte, size);
}
