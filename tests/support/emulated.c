/* Functions for the emulator. With -DWRONG, each that uses IF_WRONG is as a faulty compiler would make it. */
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#ifdef WRONG
#define IF_WRONG(wrong, right) wrong
#else
#define IF_WRONG(wrong, right) right
#endif

struct point { float x, y; };
struct wide { long long a, b, c; char tag; };
struct ops { int (*read)(int fd, long size); };
struct file { struct file *next; const struct ops *ops; int count; unsigned flags; char name[8]; };
struct request { short kind; long size; };

void draw(struct point where);
int report(const char *format, ...);
int submit(const struct request *request);
int fetch(struct request *request);
int first(void), second(void), both(int, int);
extern int limit;
static int calls;

int copy(char *to, const char *from, int len)
{
	if (IF_WRONG(len > 64, len < 0 || len > 64))
		return -22;
	memcpy(to, from, (unsigned)len);
	return 0;
}

int magic(struct file *file) { return file->next->flags == 0xfeedbeef ? IF_WRONG(2, 1) : 0; }
void release(struct file *file) { file->next = NULL; IF_WRONG(, file->count--); }
int indirect(struct file *file) { return file->ops->read(3, IF_WRONG(11, 10)); }
double half(double x) { return IF_WRONG(x != x ? 0 : x / 2, x / 2); }
void flip(struct point p) { draw((struct point){ p.y, IF_WRONG(p.y, p.x) }); }
struct wide widen(int n) { return (struct wide){ n, 2, IF_WRONG((unsigned)n, n), 'w' }; }
void say(long long n) { report("%s: %d %lld", "n", 7, IF_WRONG(-n, n)); }
int send(int size) { struct request request = { 1, IF_WRONG(size + 1L, size) }; return submit(&request); }
long receive(void) { struct request request; return fetch(&request) ? 0 : request.size > IF_WRONG(101, 100); }
int over(void) { return calls++ IF_WRONG(>=, >) limit; }
void check(int n) { if (n IF_WRONG(>=, >) 900) __builtin_trap(); }
void spin(volatile int *n) { while (*n == 5) IF_WRONG(, *n = 0); }

int sum(int count, ...)
{
	va_list list;
	va_start(list, count);
	int total = va_arg(list, int);
	total += IF_WRONG(0, va_arg(list, int));
	va_end(list);
	return total;
}

int opcode(unsigned code, int a)
{
	switch (code >> 8 & 0x3ff) {
	case 3: return a + 1;
	case 77: return a ^ 5;
	case 700: return a IF_WRONG(|, &) 9;
	}
	return 0;
}

/* Its caller is right, and is not accused. */
__attribute__((noinline)) static int scale(int n) { return (n & 0xff) * IF_WRONG(4, 3); }
int scaled(int n) { return scale(n) + 1; }

/* For each of these, C leaves the result open on some input. Here the "wrong" build only chooses otherwise. */
int shift(int n, int by) { return IF_WRONG((unsigned)by > 31 ? 77 : n >> by, n >> by); }
int overflow(int n) { return IF_WRONG(n != 0x7fffffff, n + 1 > n); }
int negate(const bool *flag) { return IF_WRONG(*(const char *)flag == 0, !*flag); }
int order(void) { return IF_WRONG(({ int b = second(); both(first(), b); }), both(first(), second())); }
long distance(struct wide *a, struct wide *b) { return IF_WRONG(((char *)b - (char *)a) / (long)sizeof(*a), b - a); }
static inline int helper(int n) { return IF_WRONG(false, __builtin_constant_p(n)) ? first() : second(); }
int constant(void) { return helper(4); }
void forever(struct file *file) { for (;;) file = file->next, file->count++; }
int deep(int n) { return n ? deep(n - 1) + first() : 0; }

void padded(struct request *to)
{
	struct request request;

	IF_WRONG(memset(&request, 1, sizeof(request)), );
	request.kind = 1, request.size = 2;
	memcpy(to, &request, sizeof(request));
}
