/*
 * Runs one function on Unicorn, and records what it does. machine.py mirrors the public structs.
 *
 * This is C because Unicorn calls back for every block and for every access to made-up memory.
 *
 * The oracle's build *leads*: whatever it reads first is made up on the spot, and kept as a cell.
 * The other builds *follow*: they get those cells, and noise everywhere else.
 */
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <unicorn/unicorn.h>

#include "mailbox.h"

#define PAGE 4096ull
#define POOL_PAGES (4 * MOST_PAGES)
#define POOL_SIZE (POOL_PAGES * PAGE)
#define POOL 0x40000000ull /* the physical address of made-up memory */
#define LANDING 0x50000000ull /* that of the page on which every call out of the unit lands */
#define CODE_END (CODE + SLOTS * CODE_SLOT)
#define VARIABLES_END (VARIABLES + SLOTS * VARIABLES_SLOT)
#define WITHIN(address, start, end) ((u64)(address) - (start) < (u64)(end) - (start))

/* One made-up value. */
struct cell {
	u64 address, value;
	u32 space;
	u16 size, type;
};

/* One thing that a run did. Equal behaviour gives equal bytes, whichever build ran. */
struct item {
	u32 part, mask; /* the bytes of `value` that count, and TOKEN */
	u64 where, value;
};

/* What belongs to an item, and differs between builds. */
struct origin {
	u64 raw;
	u32 step, mask;
};

/* One executed instruction, with the registers before it. */
struct step {
	u64 pc, loaded, stored, size, registers[MOST_REGISTERS];
};

/* One scalar of a prototype, and where the glue keeps it. */
struct field {
	u16 offset, pointee_size;
	u8 size, seen_size, type, is_writable; /* a narrow integer is seen as the whole register */
};

struct signature {
	u64 enter, enter_end, stub;
	u16 arguments, results, has_format, never_returns;
	struct field fields[MOST_FIELDS];
};

/* A function or a variable with a name. A shared variable has the same address in every build. */
struct range {
	u64 start, end;
	u32 name, is_shared;
};

struct image {
	u64 library, code, constants, end; /* the parts of its code slot, in this order */
	u64 variables, variables_size;
	const u8 *first_values;
};

/* A place where the kernel patches in a jump while a static key is on. */
struct static_key {
	u64 address, target, key;
	struct machine *machine;
};

/* What is kept for each address in the candidate's code while repairs are tried. */
struct diversion {
	u64 target, last_ran; /* where to go instead, if anywhere */
};

struct registers {
	int count, ids[MOST_REGISTERS];
};

struct cpu {
	int arch, mode, model, word, mode_bits, pc, sp, result, return_address_size;
	int pc_past_exception, illegal_exception, stale_register, stale_bits;
	struct registers scratch, preserved, shown, pointers;
	u32 trap_count, traps[8][2]; /* a mask, and what the masked instruction is */
};

struct run {
	/* What to run. */
	u64 function, seed, most_blocks, detour_step, detour_to;
	u32 slot, signature, leads, most_events, junk, pattern, given_count;
	u32 is_trial; /* count the new edges, but leave them new */
	u32 is_program; /* nothing is made up: an access outside its variables and its stack is a crash */
	u32 reads_zeros; /* a follower finds zeros, not noise, in memory that the leader did not read */
	u32 spared; /* a bit for each scratch register that calls are to leave as it was */
	const struct cell *given;
	/* What came of it. */
	u64 end_pc, end_address, blocks;
	u32 end, events, items, cells, steps, new_edges;
	u32 focus; /* how many cells had been read at the last new edge */
};

struct machine {
	/* Python reads and writes these. */
	struct run run;
	struct image images[SLOTS];
	u8 *code, *glue;
	struct mailbox *mailbox;
	const struct signature *signatures;
	const u32 *signature_of_symbol; /* 0 if its prototype is unknown */
	const struct range *ranges;
	u64 range_count, host, site_count;
	struct { u64 address, signature; } sites[MOST_SITES]; /* the indirect calls whose type was looked for */
	struct cell cells[MOST_CELLS];
	struct item items[MOST_ITEMS];
	struct origin origins[MOST_ITEMS];
	struct step steps[MOST_STEPS];
	u8 edges[EDGES], entered[CODE_SLOT]; /* the leader's edges so far, and the candidate's blocks */
	u16 successors[EDGES][2];

	uc_engine *uc;
	uc_context *start;
	struct cpu cpu;
	u8 *stack;
	struct diversion *diversions;
	u64 clock, diverted_start, diverted_end; /* the last two enclose the code that diversions go to */
	uc_hook recorders[2];
	u32 mapping_count;
	struct mapping { void *start; u64 size; } mappings[8];

	/* The state of one run. */
	u64 last_block, callee, callee_address, preserved[MOST_REGISTERS];
	u64 before_call[MOST_REGISTERS];
	u32 to_restore; /* the spared registers, while a call is under way */
	const struct signature *calling;
	bool is_inside; /* the function has been entered, and has not returned */
	u32 edge_count, edges_before_event;
	struct { u16 edge, cells; } edge_log[1 << 14];
	u16 given_index[4 * MOST_CELLS];

	/* Made-up memory. */
	u8 *pool, state[POOL_SIZE], before[POOL_SIZE];
	u64 stamp, page_address[POOL_PAGES], page_stamp[POOL_PAGES];
	u32 pages, pages_this_run, dirty_count;
	u16 page_index[4 * POOL_PAGES];
	u64 dirty[MOST_ITEMS]; /* the words written in this event */
};

static inline u64 hash(u64 one, u64 other)
{
	u64 mixed = (one ^ other * 0x9e3779b97f4a7c15ull) + other;

	mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9ull;
	mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebull;
	return mixed ^ mixed >> 31;
}

static inline u64 low_bytes(u64 value, int size)
{
	return size >= 8 ? value : value & ((1ull << 8 * size) - 1);
}

static inline u64 load(const void *from, int size)
{
	u64 value = 0;

	memcpy(&value, from, size);
	return value;
}

/* machine.c */
void end_run(struct machine *m, int why);
u64 read_register(struct machine *m, int id);
void write_register(struct machine *m, int id, u64 value);
void clear_stale_bits(struct machine *m);
void jump(struct machine *m, u64 address);
void save_spared(struct machine *m);

/* cells.c */
void index_given_cells(struct machine *m);
const struct cell *given_cell(struct machine *m, u32 space, u64 address);
u64 keep_cell(struct machine *m, struct cell cell);
u64 made_up(struct machine *m, u32 space, u64 address, int size, int type);
u64 fresh_pointer(int word, u32 space, u64 address);

/* memory.c */
bool map_page(uc_engine *uc, uint64_t address, uc_mem_type type, uc_tlb_entry *entry, void *machine);
void on_access(uc_engine *uc, uc_mem_type type, uint64_t physical, int size, int64_t value, void *machine);
void reset_memory(struct machine *m);
void record_writes(struct machine *m);
const struct range *range_at(struct machine *m, u64 address);

/* events.c */
u64 token_for(struct machine *m, u64 value);
void record(struct machine *m, int part, u64 where, u64 value, int size, u32 mask);
void end_event(struct machine *m, int part, u64 where, u64 value);
void make_up_fields(struct machine *m, u32 space, const struct field *fields, int count);
void on_call_out(struct machine *m, u64 address);
void on_request(struct machine *m);
