/* What the library and the generated glue share. Both run inside the emulator. */
#include "mailbox.h"

#define box ((struct mailbox *)MAILBOX)
#define AT(type, offset) (*(type *)(box->values + (offset)))

#if defined __SSE2__ || defined __ARM_FP || defined __riscv_flen || (defined __i386__ && !defined _SOFT_FLOAT)
#define HAS_FLOATS
#endif

static inline void ask(enum request request)
{
	box->request = request;
	((void (*)(void))(unsigned long)box->host)();
}

/* Copy the arguments that the callee's format asks for. */
static inline void read_extras(__builtin_va_list *list)
{
	ask(CALLED_WITH_FORMAT);
	for (int i = 0; box->extra_kinds[i] != NO_MORE; i++) {
		if (box->extra_kinds[i] == EXTRA_INT)
			box->extras[i] = __builtin_va_arg(*list, u32);
		else if (box->extra_kinds[i] == EXTRA_LONG_LONG)
			box->extras[i] = __builtin_va_arg(*list, u64);
#ifdef HAS_FLOATS
		else if (box->extra_kinds[i] == EXTRA_DOUBLE)
			*(double *)&box->extras[i] = __builtin_va_arg(*list, double);
#endif
		else
			box->extras[i] = __builtin_va_arg(*list, unsigned long);
	}
}
