/* The little of a C library that the checks need. */
#include "lib.h"

char **argv, **environ;
long PAGE;

long syscall(long nr, long a, long b, long c, long d, long e, long f)
{
	return ENTER_KERNEL(SYSCALL_INSN, nr, a, b, c, d, e, f);
}

void exit(int code)
{
	for (;;)
		sys(exit_group, code);
}

unsigned long getauxval(unsigned long type)
{
	char **end = environ;

	while (*end++)
		;
	for (unsigned long *aux = (unsigned long *)end; aux[0]; aux += 2)
		if (aux[0] == type)
			return aux[1];
	return 0;
}

/* A variable that is not set reads as "". */
const char *getenv(const char *name)
{
	for (char **var = environ; *var; var++) {
		const char *rest = skip_prefix(*var, name);

		if (rest && *rest == '=')
			return rest + 1;
	}
	return "";
}

void *memset(void *dst, int c, __SIZE_TYPE__ len)
{
	for (char *p = dst; len--; p++)
		*p = c;
	return dst;
}

void *memcpy(void *dst, const void *src, __SIZE_TYPE__ len)
{
	const char *from = src;

	for (char *p = dst; len--; p++)
		*p = *from++;
	return dst;
}

int memcmp(const void *a, const void *b, __SIZE_TYPE__ len)
{
	for (const u8 *p = a, *q = b; len--; p++, q++)
		if (*p != *q)
			return *p - *q;
	return 0;
}

long strlen(const char *s)
{
	long len = 0;

	while (s[len])
		len++;
	return len;
}

/* What follows @prefix in @s, or NULL if @s starts otherwise. */
const char *skip_prefix(const char *s, const char *prefix)
{
	while (*prefix)
		if (*s++ != *prefix++)
			return NULL;
	return s;
}

bool streq(const char *a, const char *b)
{
	a = skip_prefix(a, b);
	return a && !*a;
}

/* What follows the first @part in @s, or NULL. */
const char *find(const char *s, const char *part)
{
	for (; *s; s++)
		if (*s == *part && skip_prefix(s, part))
			return s + strlen(part);
	return NULL;
}

long atol(const char *s)
{
	unsigned long n = 0;

	while (*s == ' ' || *s == '\t')
		s++;
	if (*s == '-')
		return -atol(s + 1);
	while (*s >= '0' && *s <= '9')
		n = n * 10 + (*s++ - '0');
	return n;
}

/* Long division, since 32-bit Arm has no instruction for it and we have no libgcc. */
static unsigned int divide(unsigned long *n, unsigned int base)
{
	unsigned int rest = 0;

	for (int i = 0; i < __BITS_PER_LONG; i++) {
		rest = rest << 1 | *n >> (__BITS_PER_LONG - 1);
		*n <<= 1;
		if (rest >= base) {
			rest -= base;
			*n |= 1;
		}
	}
	return rest;
}

/* Write @n backwards from @end. */
static char *number(char *end, long n, char style)
{
	unsigned int base = style == 'x' ? 16 : 10;
	bool minus = style == 'd' && n < 0;
	unsigned long left = minus ? -(unsigned long)n : (unsigned long)n;

	*--end = '\0';
	do
		*--end = "0123456789abcdef"[divide(&left, base)];
	while (left);
	if (minus)
		*--end = '-';
	return end;
}

int vformat(char *buf, int size, const char *fmt, __builtin_va_list args)
{
	char digits[24], *end = digits + sizeof(digits);
	int len = 0;

	for (; *fmt && len < size - 1; fmt++) {
		const char *s;

		if (*fmt != '%') {
			buf[len++] = *fmt;
			continue;
		}
		if (*++fmt == 's')
			s = __builtin_va_arg(args, const char *);
		else if (*fmt == 'd')
			s = number(end, __builtin_va_arg(args, int), 'd');
		else
			s = number(end, __builtin_va_arg(args, long), *++fmt);
		while (*s && len < size - 1)
			buf[len++] = *s++;
	}
	buf[len] = '\0';
	return len;
}

char *format(const char *fmt, ...)
{
	static char bufs[4][320];
	static unsigned int turn;
	char *buf = bufs[turn++ & 3];
	__builtin_va_list args;

	__builtin_va_start(args, fmt);
	vformat(buf, sizeof(bufs[0]), fmt, args);
	__builtin_va_end(args);
	return buf;
}
