/* The memory through which emulated code talks to the host. Its layout is the same on every arch. */
#include "layout.h"

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

enum request { CALLED, CALLED_WITH_FORMAT, RETURNED, UNDEFINED, BULK };
enum extra { NO_MORE, EXTRA_INT, EXTRA_LONG, EXTRA_LONG_LONG, EXTRA_DOUBLE, EXTRA_POINTER };

/* Two values that the oracle's code compared. For a switch, `size` is 0 and `right` points to its cases. */
struct comparison {
	u64 left, right;
	u32 site;
	u16 size, cells; /* how many cells had been read by then */
};

struct mailbox {
	u64 function; /* the one to enter */
	u64 host; /* an empty function; the host serves `request` when it is called */
	u32 request, cells, comparisons, unused;
	u8 values[VALUES_SIZE];
	u8 extra_kinds[MOST_EXTRAS + 8];
	u64 extras[MOST_EXTRAS];
	struct comparison log[MOST_COMPARISONS];
};
