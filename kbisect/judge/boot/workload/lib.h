/* System calls, and the little of a C library that the checks need. */
#ifndef LIB_H
#define LIB_H

#include "arch.h"

#include <asm/ioctls.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/fs.h>
#include <linux/mman.h>
#include <linux/sched.h>
#include <linux/signal.h>
#include <linux/stat.h>
#include <linux/time.h>
#include <linux/uio.h>
#include <linux/wait.h>

typedef __SIZE_TYPE__ size_t;
typedef __u8 u8;
typedef __u32 u32;
typedef __u64 u64;
typedef __s64 s64;
typedef struct __kernel_timespec timespec;

#define bool		_Bool	/* no typedef: in C23 it is a keyword */
#define true		1
#define false		0
#define NULL		((void *)0)
#define ARRAY_SIZE(a)	((long)(sizeof(a) / sizeof((a)[0])))
#define __noreturn	__attribute__((noreturn))

#define MSEC		1000000L
#define SEC		1000000000LL

/* sys(read, fd, buf, 4) gives the kernel's own result: -errno on failure. */
#define sys(name, ...)	SYS_PAD(__NR_##name, __VA_ARGS__ __VA_OPT__(,) 0, 0, 0, 0, 0, 0, 0)
#define SYS_PAD(...)	SYS_CAST(__VA_ARGS__)
#define SYS_CAST(nr, a, b, c, d, e, f, ...) \
	syscall(nr, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

long syscall(long nr, long a, long b, long c, long d, long e, long f);

static inline bool is_error(long result)
{
	return (unsigned long)result > -4096UL;
}

/* The commonest calls, and those that some architectures have only as *at(). */
#define open(path, flags)	sys(openat, AT_FDCWD, path, (flags) | O_LARGEFILE, 0644)
#define close(fd)		sys(close, fd)
#define read(fd, buf, len)	sys(read, fd, buf, len)
#define write(fd, buf, len)	sys(write, fd, buf, len)
#define ioctl(fd, cmd, arg)	sys(ioctl, fd, cmd, arg)
#define mkdir(path)		sys(mkdirat, AT_FDCWD, path, 0755)
#define rmdir(path)		sys(unlinkat, AT_FDCWD, path, AT_REMOVEDIR)
#define unlink(path)		sys(unlinkat, AT_FDCWD, path, 0)
#define link(old, new)		sys(linkat, AT_FDCWD, old, AT_FDCWD, new, 0)
#define symlink(to, path)	sys(symlinkat, to, AT_FDCWD, path)
#define rename(old, new, how)	sys(renameat2, AT_FDCWD, old, AT_FDCWD, new, how)
#define chmod(path, mode)	sys(fchmodat, AT_FDCWD, path, mode)
#define access(path, mode)	sys(faccessat, AT_FDCWD, path, mode)
#define fork()			sys(clone, SIGCHLD)

/* Wait statuses. */
#define EXITED(code)		((code) << 8)
#define KILLED(sig)		(sig)
#define STOPPED(sig)		((sig) << 8 | 0x7f)

/* Set from the initial stack. */
extern char **argv, **environ;
extern long PAGE;

unsigned long getauxval(unsigned long type);
const char *getenv(const char *name);
void __noreturn exit(int code);

void *memset(void *dst, int c, __SIZE_TYPE__ len);
void *memcpy(void *dst, const void *src, __SIZE_TYPE__ len);
int memcmp(const void *a, const void *b, __SIZE_TYPE__ len);
long strlen(const char *s);
bool streq(const char *a, const char *b);
const char *skip_prefix(const char *s, const char *prefix);
const char *find(const char *s, const char *part);
long atol(const char *s);

/* Knows %s, %d, %ld, %lu and %lx. format()'s result lasts until its fourth next call. */
int vformat(char *buf, int size, const char *fmt, __builtin_va_list args);
char *format(const char *fmt, ...) __attribute__((format(printf, 1, 2)));

#endif /* LIB_H */
