/*
 * The functions that are linked into each build of a unit, and run inside the emulator.
 *
 * A compiler may inline, fold or add a call to any of the C library's functions here, so such a call
 * cannot be an event. All are weak: a unit's own definition wins.
 */
#include "guest.h"

#define WEAK __attribute__((weak))
#define CALLER ((unsigned long)__builtin_return_address(0))
typedef __SIZE_TYPE__ size_t;
typedef unsigned long word;

#define MEANS_UNDEFINED(name) \
	WEAK void name(void) { ask(UNDEFINED); }
MEANS_UNDEFINED(kbisect_undefined)
MEANS_UNDEFINED(__stack_chk_fail)
MEANS_UNDEFINED(__ubsan_handle_load_invalid_value_abort)
MEANS_UNDEFINED(__ubsan_handle_out_of_bounds_abort)
MEANS_UNDEFINED(__ubsan_handle_shift_out_of_bounds_abort)
MEANS_UNDEFINED(__ubsan_handle_type_mismatch_v1_abort)

/* Report a call that is too large to run. The host ends the run. */
static void require_small(char initial, const void *to, word from, size_t size)
{
	if (size <= BULK_SIZE)
		return;
	box->extras[0] = (word)to, box->extras[1] = from, box->extras[2] = size, box->extras[3] = initial;
	ask(BULK);
}

static inline void compared(word site, u64 left, u64 right, u16 size)
{
	struct comparison *entry = &box->log[box->comparisons % MOST_COMPARISONS];

	box->comparisons++;
	entry->left = left, entry->right = right, entry->site = site, entry->size = size, entry->cells = box->cells;
}

static void *copy(void *to, const void *from, size_t size)
{
	u8 *out = to;
	const u8 *in = from;

	if ((word)to - (word)from < size) {
		while (size--)
			out[size] = in[size];
		return to;
	}
	/* By words, so that a pointer in what is copied is made up as one. */
	if (((word)to | (word)from) % sizeof(word) == 0)
		for (; size >= sizeof(word); size -= sizeof(word), out += sizeof(word), in += sizeof(word))
			*(word *)out = *(const word *)in;
	while (size--)
		*out++ = *in++;
	return to;
}

WEAK void *memmove(void *to, const void *from, size_t size)
{
	require_small('m', to, (word)from, size);
	return copy(to, from, size);
}

WEAK void *memcpy(void *to, const void *from, size_t size)
{
	require_small('c', to, (word)from, size);
	if (to != from && ((word)to - (word)from < size || (word)from - (word)to < size))
		ask(UNDEFINED);
	return copy(to, from, size);
}

WEAK void *memset(void *to, int byte, size_t size)
{
	u8 *out = to;

	require_small('s', to, (u8)byte, size);
	if ((word)to % sizeof(word) == 0)
		for (; size >= sizeof(word); size -= sizeof(word), out += sizeof(word))
			*(word *)out = (word)-1 / 255 * (u8)byte;
	while (size--)
		*out++ = byte;
	return to;
}

static int compare(word site, const u8 *left, const u8 *right, size_t size, int stops_at_zero)
{
	for (size_t i = 0; i < size; i++) {
		u8 one = left[i], other = right[i];

		if (one != other) {
			compared(site + (i << 20), one, other, 1);
			return one - other;
		}
		if (stops_at_zero && !one)
			break;
	}
	return 0;
}

WEAK int memcmp(const void *left, const void *right, size_t size)
{
	return compare(CALLER, left, right, size, 0);
}

WEAK int bcmp(const void *left, const void *right, size_t size)
{
	return compare(CALLER, left, right, size, 0);
}

WEAK int strcmp(const char *left, const char *right)
{
	return compare(CALLER, (const u8 *)left, (const u8 *)right, -1, 1);
}

WEAK int strncmp(const char *left, const char *right, size_t size)
{
	return compare(CALLER, (const u8 *)left, (const u8 *)right, size, 1);
}

WEAK void *memchr(const void *start, int byte, size_t size)
{
	for (const u8 *at = start; size--; at++)
		if (*at == (u8)byte)
			return (void *)at;
	return 0;
}

WEAK size_t strlen(const char *text)
{
	size_t length = 0;

	while (text[length])
		length++;
	return length;
}

WEAK size_t strnlen(const char *text, size_t most)
{
	size_t length = 0;

	while (length < most && text[length])
		length++;
	return length;
}

WEAK char *strchr(const char *text, int byte)
{
	for (; *text != (char)byte; text++)
		if (compared(CALLER, (u8)*text, (u8)byte, 1), !*text)
			return 0;
	return (char *)text;
}

WEAK char *strrchr(const char *text, int byte)
{
	char *last = 0;

	for (char *at; (at = strchr(text, byte)); text = at + 1)
		if (last = at, !*at)
			break;
	return last;
}

static size_t span(const char *text, const char *set, int is_in_set)
{
	size_t length = 0;

	while (text[length] && !strchr(set, text[length]) != is_in_set)
		length++;
	return length;
}

WEAK size_t strspn(const char *text, const char *set)
{
	return span(text, set, 1);
}

WEAK size_t strcspn(const char *text, const char *set)
{
	return span(text, set, 0);
}

WEAK char *strpbrk(const char *text, const char *set)
{
	text += span(text, set, 0);
	return *text ? (char *)text : 0;
}

WEAK char *strncpy(char *to, const char *from, size_t size)
{
	size_t length = strnlen(from, size);

	memset(to + length, 0, size - length);
	return copy(to, from, length);
}

WEAK char *stpcpy(char *to, const char *from)
{
	while ((*to = *from++))
		to++;
	return to;
}

WEAK char *strcpy(char *to, const char *from)
{
	stpcpy(to, from);
	return to;
}

WEAK char *strcat(char *to, const char *from)
{
	stpcpy(to + strlen(to), from);
	return to;
}

/* glibc declares these `const`, so a compiler calls them as often as it likes. */
#define FIXED_ADDRESS(name, number) \
	WEAK void *name(void) { return (void *)(GLUE_END + (number) * 4096); }
FIXED_ADDRESS(__errno_location, 1)
FIXED_ADDRESS(__ctype_b_loc, 2)
FIXED_ADDRESS(__ctype_tolower_loc, 3)
FIXED_ADDRESS(__ctype_toupper_loc, 4)

#ifdef __ARM_EABI__
#define EABI_MEMORY(alignment) \
	WEAK void __aeabi_memcpy##alignment(void *to, void *from, size_t size) { memcpy(to, from, size); } \
	WEAK void __aeabi_memmove##alignment(void *to, void *from, size_t size) { memmove(to, from, size); } \
	WEAK void __aeabi_memset##alignment(void *to, size_t size, int byte) { memset(to, byte, size); } \
	WEAK void __aeabi_memclr##alignment(void *to, size_t size) { memset(to, 0, size); }
EABI_MEMORY()
EABI_MEMORY(4)
EABI_MEMORY(8)
#endif

/* The oracle's code is built with -fsanitize-coverage=trace-cmp, and so calls these. */
#define TRACE(size, type) \
	WEAK void __sanitizer_cov_trace_cmp##size(type left, type right) { compared(CALLER, left, right, size); } \
	WEAK void __sanitizer_cov_trace_const_cmp##size(type constant, type value) \
	{ \
		compared(CALLER, value, constant, size); \
	}
TRACE(1, u8)
TRACE(2, u16)
TRACE(4, u32)
TRACE(8, u64)

WEAK void __sanitizer_cov_trace_switch(u64 value, u64 *cases)
{
	compared(CALLER, value, (word)cases, 0);
}

#ifdef HAS_FLOATS
#define TRACE_FLOAT(name, type, bits_type) \
	WEAK void name(type left, type right) \
	{ \
		union { type number; bits_type bits; } one = { left }, other = { right }; \
		compared(CALLER, one.bits, other.bits, sizeof(type)); \
	}
TRACE_FLOAT(__sanitizer_cov_trace_cmpf, float, u32)
TRACE_FLOAT(__sanitizer_cov_trace_cmpd, double, u64)
#endif
