/* All that differs between architectures. */
#ifndef ARCH_H
#define ARCH_H

#include <asm/unistd.h>

/*
 * Each architecture defines:
 *
 * SYSCALL_INSN, SYSCALL_REGS	how to enter the kernel: the registers for the
 *				number, the result and six arguments
 * START_ASM			pass the initial stack pointer to start()
 * THREAD_ASM			after clone3(), call argument 3 in the child
 * SIGRETURN_ASM		a signal trampoline, where the vDSO has none
 * ILLEGAL_INSN, BREAK_INSN	raise SIGILL and SIGTRAP
 * VDSO(name)			the vDSO's symbol for a system call
 * REG_PC, REG_ARG1		indexes into the NT_PRSTATUS register set
 * NT_VECTOR_REGS		a register set, where ptrace() can also single-step
 * IPC_NEW_LAYOUT		a flag, where System V IPC defaults to old structures
 */
#if defined(__x86_64__)

#define SYSCALL_INSN	"syscall\n"
#define SYSCALL_REGS	"rax", "rax", "rdi", "rsi", "rdx", "r10", "r8", "r9"
#define SYSCALL_CLOBBER	"rcx", "r11", "memory"
#define START_ASM	"mov %rsp, %rdi; call start"
#define THREAD_ASM	"test %%eax, %%eax; jnz 1f; call *%%rdx; 1:"
#define SIGRETURN_ASM	"mov $15, %eax; syscall"
#define ILLEGAL_INSN	"ud2"
#define BREAK_INSN	"int3"
#define VDSO(name)	"__vdso_" name
#define REG_PC		16
#define REG_ARG1	13
#define NT_VECTOR_REGS	NT_PRFPREG

#elif defined(__i386__)

#define SYSCALL_INSN	"int $0x80\n"
#define START_ASM	"mov %esp, %eax; sub $12, %esp; push %eax; call start"
#define THREAD_ASM	"test %%eax, %%eax; jnz 1f; call *%%edx; 1:"
#define SIGRETURN_ASM	"mov $173, %eax; int $0x80"
#define ILLEGAL_INSN	"ud2"
#define BREAK_INSN	"int3"
#define VDSO(name)	"__vdso_" name
#define REG_PC		12
#define REG_ARG1	1

#elif defined(__aarch64__)

#define SYSCALL_INSN	"svc #0\n"
#define SYSCALL_REGS	"x8", "x0", "x0", "x1", "x2", "x3", "x4", "x5"
#define START_ASM	"mov x0, sp; bl start"
#define THREAD_ASM	"cbnz x0, 1f; blr x2; 1:"
#define ILLEGAL_INSN	".inst 0"
#define BREAK_INSN	"brk #0"
#define VDSO(name)	"__kernel_" name
#define REG_PC		32
#define REG_ARG1	1
#define NT_VECTOR_REGS	NT_PRFPREG

#elif defined(__arm__)

/* The kernel may lack VFP, which GCC would use for 64-bit moves. */
#ifndef __clang__
#pragma GCC target("arm", "general-regs-only")
#endif

#define SYSCALL_INSN	"svc #0\n"
#define SYSCALL_REGS	"r7", "r0", "r0", "r1", "r2", "r3", "r4", "r5"
#define START_ASM	".arm; mov r0, sp; bl start"
#define THREAD_ASM	"cmp r0, #0; bne 1f; blx r2; 1:"
#define ILLEGAL_INSN	".inst 0xe7f000f0"
#define BREAK_INSN	".inst 0xe7f001f0"
#define VDSO(name)	"__vdso_" name
#define REG_PC		15
#define REG_ARG1	1
#define IPC_NEW_LAYOUT	IPC_64

#elif defined(__riscv) && __riscv_xlen == 64

#define SYSCALL_INSN	"ecall\n"
#define SYSCALL_REGS	"a7", "a0", "a0", "a1", "a2", "a3", "a4", "a5"
#define START_ASM	".option push; .option norelax; .weak __global_pointer$;" \
			"lla gp, __global_pointer$; .option pop; mv a0, sp; call start"
#define THREAD_ASM	"bnez a0, 1f; jalr a2; 1:"
#define ILLEGAL_INSN	"unimp"
#define BREAK_INSN	"ebreak"
#define VDSO(name)	"__vdso_" name
#define REG_PC		0
#define REG_ARG1	11

#else
#error "unknown architecture"
#endif

#ifndef IPC_NEW_LAYOUT
#define IPC_NEW_LAYOUT	0
#endif

#ifndef SYSCALL_CLOBBER
#define SYSCALL_CLOBBER	"memory"
#endif

#ifdef __i386__
/* The sixth argument goes in %ebp, which no constraint can name. */
#define ENTER_KERNEL(insn, nr, a, b, c, d, e, f) ({				\
	long _pair[2] = { nr, f }, _ret = (long)_pair;				\
										\
	asm volatile("push %%ebp; mov 4(%%eax), %%ebp; mov (%%eax), %%eax\n"	\
		     insn "\npop %%ebp"						\
		     : "+a"(_ret) : "b"(a), "c"(b), "d"(c), "S"(d), "D"(e)	\
		     : "cc", "memory");						\
	_ret;									\
})
#else
#define ENTER_KERNEL(...) ENTER_KERNEL_1(SYSCALL_REGS, __VA_ARGS__)
#define ENTER_KERNEL_1(rn, ...) ENTER_KERNEL_2(rn, __VA_ARGS__)
#define ENTER_KERNEL_2(rn, rr, ra, rb, rc, rd, re, rf, insn, nr, a, b, c, d, e, f) ({ \
	register long _nr asm(rn) = nr, _ret asm(rr);				\
	register long _a asm(ra) = a, _b asm(rb) = b, _c asm(rc) = c;		\
	register long _d asm(rd) = d, _e asm(re) = e, _f asm(rf) = f;		\
										\
	asm volatile(insn : "=r"(_ret)						\
		     : "r"(_nr), "r"(_a), "r"(_b), "r"(_c), "r"(_d), "r"(_e), "r"(_f) \
		     : "cc", SYSCALL_CLOBBER);					\
	_ret;									\
})
#endif

#if __SIZEOF_LONG__ == 8

#define ARG64(x)		(x)
#define MMAP_OFFSET(bytes)	(bytes)
#define Elf(type)		Elf64_##type
#define VDSO_CLOCK_GETTIME	VDSO("clock_gettime")

#else

/* A 64-bit argument takes two registers; use it only where they start even. */
#define ARG64(x)		(x), 0
#define MMAP_OFFSET(bytes)	((bytes) >> 12)
#define Elf(type)		Elf32_##type
#define VDSO_CLOCK_GETTIME	VDSO("clock_gettime64")

/* Give the calls with 64-bit times and offsets, and 32-bit ids, the plain names. */
#undef __NR_clock_adjtime
#define __NR_clock_adjtime __NR_clock_adjtime64
#undef __NR_clock_getres
#define __NR_clock_getres __NR_clock_getres_time64
#undef __NR_clock_gettime
#define __NR_clock_gettime __NR_clock_gettime64
#undef __NR_clock_nanosleep
#define __NR_clock_nanosleep __NR_clock_nanosleep_time64
#undef __NR_clock_settime
#define __NR_clock_settime __NR_clock_settime64
#undef __NR_futex
#define __NR_futex __NR_futex_time64
#undef __NR_io_pgetevents
#define __NR_io_pgetevents __NR_io_pgetevents_time64
#undef __NR_ppoll
#define __NR_ppoll __NR_ppoll_time64
#undef __NR_pselect6
#define __NR_pselect6 __NR_pselect6_time64
#undef __NR_rt_sigtimedwait
#define __NR_rt_sigtimedwait __NR_rt_sigtimedwait_time64
#undef __NR_sched_rr_get_interval
#define __NR_sched_rr_get_interval __NR_sched_rr_get_interval_time64
#undef __NR_semtimedop
#define __NR_semtimedop __NR_semtimedop_time64
#undef __NR_timer_gettime
#define __NR_timer_gettime __NR_timer_gettime64
#undef __NR_timer_settime
#define __NR_timer_settime __NR_timer_settime64
#undef __NR_timerfd_gettime
#define __NR_timerfd_gettime __NR_timerfd_gettime64
#undef __NR_timerfd_settime
#define __NR_timerfd_settime __NR_timerfd_settime64
#undef __NR_utimensat
#define __NR_utimensat __NR_utimensat_time64
#undef __NR_fchown
#define __NR_fchown __NR_fchown32
#undef __NR_getegid
#define __NR_getegid __NR_getegid32
#undef __NR_geteuid
#define __NR_geteuid __NR_geteuid32
#undef __NR_getgid
#define __NR_getgid __NR_getgid32
#undef __NR_getgroups
#define __NR_getgroups __NR_getgroups32
#undef __NR_getresgid
#define __NR_getresgid __NR_getresgid32
#undef __NR_getresuid
#define __NR_getresuid __NR_getresuid32
#undef __NR_getuid
#define __NR_getuid __NR_getuid32
#undef __NR_setfsgid
#define __NR_setfsgid __NR_setfsgid32
#undef __NR_setfsuid
#define __NR_setfsuid __NR_setfsuid32
#undef __NR_setgid
#define __NR_setgid __NR_setgid32
#undef __NR_setgroups
#define __NR_setgroups __NR_setgroups32
#undef __NR_setregid
#define __NR_setregid __NR_setregid32
#undef __NR_setresgid
#define __NR_setresgid __NR_setresgid32
#undef __NR_setresuid
#define __NR_setresuid __NR_setresuid32
#undef __NR_setreuid
#define __NR_setreuid __NR_setreuid32
#undef __NR_setuid
#define __NR_setuid __NR_setuid32
#undef __NR_mmap
#define __NR_mmap __NR_mmap2

#endif
#endif /* ARCH_H */
