/* Opens a machine, and runs a function on it within limits. These are the entry points for Python. */
#include <stdlib.h>
#include <sys/mman.h>

#include "machine.h"

#define TRANSLATION_BUFFER (48 << 20)
enum { REACHED = 1, FOLLOWED_BY_EVENT = 2 }; /* only then can a fault on an edge show */

void end_run(struct machine *m, int why)
{
	if (!m->run.end)
		m->run.end = why, m->run.end_pc = m->last_block;
	uc_emu_stop(m->uc);
}

u64 read_register(struct machine *m, int id)
{
	u64 value[4] = { 0 };

	uc_reg_read(m->uc, id, value);
	return value[0];
}

void write_register(struct machine *m, int id, u64 value)
{
	u64 wide[4] = { value };

	uc_reg_write(m->uc, id, wide);
}

/* Before it calls a memory hook, Unicorn restores the CPU's state as for an exception, and never undoes that. */
void clear_stale_bits(struct machine *m)
{
	u64 value = m->cpu.stale_bits ? read_register(m, m->cpu.stale_register) : 0;

	if (value & m->cpu.stale_bits)
		write_register(m, m->cpu.stale_register, value & ~m->cpu.stale_bits);
}

void jump(struct machine *m, u64 address)
{
	write_register(m, m->cpu.pc, address);
}

/* Note the registers that a callee must preserve on entry, and record any that has changed on return. */
static void cross_boundary(struct machine *m, bool is_inside)
{
	m->is_inside = is_inside;
	for (int i = 0; i < m->cpu.preserved.count; i++) {
		int id = m->cpu.preserved.ids[i];

		if (is_inside) {
			m->preserved[i] = read_register(m, id);
		} else if (read_register(m, id) != m->preserved[i]) {
			record(m, PART_CLOBBERED, i, 1, 1, 1);
			write_register(m, id, m->preserved[i]);
		}
	}
}

void save_spared(struct machine *m)
{
	m->to_restore = m->run.spared;
	for (int i = 0; m->to_restore >> i; i++)
		m->before_call[i] = read_register(m, m->cpu.scratch.ids[i]);
}

static void restore_spared(struct machine *m)
{
	for (int i = 0; m->to_restore; i++, m->to_restore >>= 1)
		if (m->to_restore & 1)
			write_register(m, m->cpu.scratch.ids[i], m->before_call[i]);
}

/* A block that goes to many places, as in an interpreter, gets edges only to two. Beyond, the place alone counts. */
static void log_edge(struct machine *m, u64 address)
{
	u16 *known = m->successors[hash(m->last_block, 1) % EDGES], to = hash(address, 2) | 1;

	if (!known[0] || (known[0] != to && !known[1]))
		known[!!known[0]] = to;
	m->edge_log[m->edge_count].edge = hash(known[0] == to || known[1] == to ? m->last_block : 0, address);
	m->edge_log[m->edge_count++].cells = m->run.cells;
}

static void on_block(uc_engine *uc, uint64_t address, uint32_t size, void *machine)
{
	struct machine *m = machine;
	const struct image *image = &m->images[m->run.slot];
	const struct signature *own = &m->signatures[m->run.signature];

	if (m->run.end)
		return end_run(m, m->run.end);
	if (++m->run.blocks > m->run.most_blocks)
		return end_run(m, END_LIMIT);
	if (WITHIN(address, image->code, image->constants)) {
		if (!m->is_inside)
			cross_boundary(m, true);
		restore_spared(m);
		if (m->run.leads && m->edge_count < sizeof(m->edge_log) / sizeof(m->edge_log[0]))
			log_edge(m, address);
		if (m->run.slot == 0)
			m->entered[address - CODE] = 1;
		m->last_block = address;
	} else if (address == (m->host & ~m->cpu.mode_bits)) {
		on_request(m);
	} else if (WITHIN(address, GLUE, GLUE_END)) {
		if (m->is_inside && WITHIN(address, own->enter, own->enter_end))
			cross_boundary(m, false);
	} else if (!WITHIN(address, CODE, CODE_END)) {
		on_call_out(m, address);
	} else if (WITHIN(address, image->library, image->code)) {
		if (!m->to_restore)
			save_spared(m);
	} else if (!WITHIN(address, m->diverted_start, m->diverted_end)) {
		m->run.end_address = address;
		end_run(m, END_FAULT);
	}
}

/* Tell a trap that the code asks for from a crash, and from an instruction that Unicorn lacks. */
static void stop_at(struct machine *m, u64 pc, bool is_illegal)
{
	if (m->run.end)
		return;
	for (u32 i = 0; i < m->cpu.trap_count && WITHIN(pc, CODE, CODE_END - 4); i++)
		if ((load(m->code + (pc - CODE), 4) & m->cpu.traps[i][0]) == m->cpu.traps[i][1])
			return end_event(m, PART_TRAP, 0, 0);
	m->run.end_address = pc;
	end_run(m, is_illegal ? END_UNKNOWN_INSTRUCTION : END_FAULT);
}

static void on_exception(uc_engine *uc, uint32_t number, void *machine)
{
	struct machine *m = machine;

	stop_at(m, read_register(m, m->cpu.pc) - m->cpu.pc_past_exception, (int)number == m->cpu.illegal_exception);
}

static bool on_invalid_instruction(uc_engine *uc, void *machine)
{
	struct machine *m = machine;

	stop_at(m, read_register(m, m->cpu.pc), true);
	return false;
}

/* Let a static key be on or off: at its site, jump as the patched kernel would. */
static void on_static_key(uc_engine *uc, uint64_t address, uint32_t size, void *entry)
{
	const struct static_key *site = entry;
	struct machine *m = site->machine;

	for (u32 i = 0; i < m->run.cells; i++)
		if (m->cells[i].space == SPACE_STATIC_KEYS && m->cells[i].address == site->key)
			return m->cells[i].value ? jump(m, site->target) : (void)0;
	if (!m->run.end && made_up(m, SPACE_STATIC_KEYS, site->key, 1, SCALAR_BOOL))
		jump(m, site->target);
}

static void on_divertible(uc_engine *uc, uint64_t address, uint32_t size, void *machine)
{
	struct machine *m = machine;
	struct diversion *entry = &m->diversions[address - m->images[0].library];

	entry->last_ran = ++m->clock;
	if (entry->target && !m->run.end)
		jump(m, entry->target);
}

static void on_step(uc_engine *uc, uint64_t address, uint32_t size, void *machine)
{
	struct machine *m = machine;
	struct step *step = &m->steps[m->run.steps];

	if (m->run.end || m->run.steps == MOST_STEPS)
		return;
	if (m->run.detour_to && m->run.steps == m->run.detour_step) {
		jump(m, m->run.detour_to);
		m->run.detour_to = 0;
		return;
	}
	*step = (struct step){ .pc = address };
	for (int i = 0; i < m->cpu.shown.count; i++)
		step->registers[i] = read_register(m, m->cpu.shown.ids[i]);
	m->run.steps++;
}

static void on_step_access(uc_engine *uc, uc_mem_type type, uint64_t address, int size, int64_t value, void *machine)
{
	struct machine *m = machine;
	struct step *step = &m->steps[m->run.steps ? m->run.steps - 1 : 0];
	u64 *first = type == UC_MEM_WRITE ? &step->stored : &step->loaded;

	clear_stale_bits(m);
	if (WITHIN(address, POOL, POOL + POOL_SIZE))
		address = m->page_address[(address - POOL) / PAGE] + address % PAGE;
	*first = *first && *first < address ? *first : address;
	step->size += size;
}

static void *allocate(u64 size)
{
	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (start == MAP_FAILED)
		abort();
	return start;
}

static void *map(struct machine *m, u64 address, u64 size, int rights)
{
	void *start = allocate(size);

	if (uc_mem_map_ptr(m->uc, address, size, UC_PROT_READ | rights, start))
		abort();
	m->mappings[m->mapping_count++] = (struct mapping){ start, size };
	return start;
}

struct machine *machine_open(const struct cpu *cpu, const u64 *settings, int setting_count)
{
	struct machine *m = allocate(sizeof(*m));
	uc_hook hook;

	m->cpu = *cpu;
	if (uc_open(cpu->arch, cpu->mode, &m->uc) || uc_ctl_set_cpu_model(m->uc, cpu->model) ||
	    uc_ctl_set_tcg_buffer_size(m->uc, TRANSLATION_BUFFER) || uc_ctl_tlb_mode(m->uc, UC_TLB_VIRTUAL))
		abort();
	uc_ctl_exits_enable(m->uc); /* with none, so that no address ends a run */
	m->code = map(m, CODE, CODE_END - CODE, UC_PROT_EXEC);
	m->glue = map(m, GLUE, GLUE_END - GLUE, UC_PROT_EXEC);
	m->stack = map(m, STACK, STACK_END - STACK, UC_PROT_WRITE);
	m->mailbox = map(m, MAILBOX, MAILBOX_END - MAILBOX, UC_PROT_WRITE);
	m->pool = map(m, POOL, POOL_SIZE, UC_PROT_WRITE);
	memset(map(m, LANDING, PAGE, UC_PROT_EXEC), 0xff, PAGE); /* no arch's instruction, so it ends a block */
	uc_hook_add(m->uc, &hook, UC_HOOK_TLB_FILL, map_page, m, 1, 0);
	uc_hook_add(m->uc, &hook, UC_HOOK_MEM_READ | UC_HOOK_MEM_WRITE, on_access, m, POOL, POOL + POOL_SIZE - 1);
	uc_hook_add(m->uc, &hook, UC_HOOK_BLOCK, on_block, m, 1, 0);
	uc_hook_add(m->uc, &hook, UC_HOOK_INTR, on_exception, m, 1, 0);
	uc_hook_add(m->uc, &hook, UC_HOOK_INSN_INVALID, on_invalid_instruction, m, 1, 0);
	for (int i = 0; i < setting_count; i++)
		write_register(m, settings[2 * i], settings[2 * i + 1]);
	for (int i = 0; i < cpu->pointers.count; i++)
		write_register(m, cpu->pointers.ids[i], fresh_pointer(cpu->word, -1, i));
	for (int i = 0; i < cpu->preserved.count; i++)
		write_register(m, cpu->preserved.ids[i], hash(i, 4));
	write_register(m, cpu->sp, STACK_END - PAGE / 2 - cpu->return_address_size);
	uc_context_alloc(m->uc, &m->start);
	uc_context_save(m->uc, m->start);
	return m;
}

void machine_close(struct machine *m)
{
	uc_context_free(m->start);
	uc_close(m->uc);
	for (u32 i = 0; i < m->mapping_count; i++)
		munmap(m->mappings[i].start, m->mappings[i].size);
	munmap(m, sizeof(*m));
}

/* Watch the site of a static key. The caller keeps `site` alive. */
void machine_watch_key(struct machine *m, struct static_key *site)
{
	uc_hook hook;

	site->machine = m;
	uc_hook_add(m->uc, &hook, UC_HOOK_CODE, on_static_key, site, site->address, site->address);
}

/* Consult a table before each of the candidate's instructions. The caller keeps it alive. */
void machine_divert(struct machine *m, struct diversion *table)
{
	uc_hook hook;

	m->diversions = table;
	uc_hook_add(m->uc, &hook, UC_HOOK_CODE, on_divertible, m, m->images[0].code, m->images[0].constants - 1);
	uc_ctl_remove_cache(m->uc, (u64)CODE, (u64)CODE_END);
}

/* Add code for diversions to go to. It must lie behind any that was added before. */
void machine_add_diverted_code(struct machine *m, u32 address, const u8 *code, u32 size)
{
	memcpy(m->code + (address - CODE), code, size);
	m->diverted_start = m->diverted_start ?: address;
	m->diverted_end = address + size;
}

/* Turn the recording of each instruction on or off. It makes runs far slower. */
void machine_record(struct machine *m, int is_on)
{
	if (is_on) {
		uc_hook_add(m->uc, &m->recorders[0], UC_HOOK_CODE, on_step, m, CODE, CODE_END - 1);
		uc_hook_add(m->uc, &m->recorders[1], UC_HOOK_MEM_READ | UC_HOOK_MEM_WRITE, on_step_access, m, 1, 0);
	} else {
		uc_hook_del(m->uc, m->recorders[0]);
		uc_hook_del(m->uc, m->recorders[1]);
	}
	uc_ctl_remove_cache(m->uc, (u64)CODE, (u64)CODE_END);
	uc_ctl_flush_tlb(m->uc);
}

static void reach(struct machine *m, u16 edge, u8 state, u32 cells)
{
	if (m->edges[edge] < state)
		m->run.new_edges++, m->run.focus = cells;
	if (m->edges[edge] < state && !m->run.is_trial)
		m->edges[edge] = state;
}

/* Count what the leader has reached for the first time. Two values being equal counts as an edge. */
static void count_new_edges(struct machine *m)
{
	for (u32 i = 0; i < m->edge_count; i++)
		reach(m, m->edge_log[i].edge, i < m->edges_before_event ? FOLLOWED_BY_EVENT : REACHED, m->edge_log[i].cells);
	for (u32 i = 0; i < m->mailbox->comparisons && i < MOST_COMPARISONS; i++)
		if (m->mailbox->log[i].left == m->mailbox->log[i].right)
			reach(m, hash(m->mailbox->log[i].site, 0), REACHED, m->mailbox->log[i].cells);
}

/* Do the run that `m->run` describes, and fill in what came of it. */
void machine_run(struct machine *m)
{
	struct run *run = &m->run;
	const struct signature *signature = &m->signatures[run->signature];

	memset(&run->end_pc, 0, (char *)(run + 1) - (char *)&run->end_pc);
	m->last_block = m->edge_count = m->edges_before_event = m->to_restore = 0;
	m->is_inside = false, m->calling = NULL;
	index_given_cells(m);
	reset_memory(m);
	memset(m->mailbox, 0, offsetof(struct mailbox, log));
	m->mailbox->function = run->function, m->mailbox->host = m->host;
	make_up_fields(m, SPACE_ARGUMENTS, signature->fields, signature->arguments);
	uc_context_restore(m->uc, m->start);
	for (int i = 0; i < m->cpu.scratch.count; i++)
		write_register(m, m->cpu.scratch.ids[i], 0x0101010101010101ull * run->junk);
	if (!run->end && uc_emu_start(m->uc, signature->enter, 0, 0, 0))
		end_run(m, END_FAULT);
	if (!run->end) /* the CPU halted */
		run->end = END_OUT_OF_ROOM;
	while (run->items && m->items[run->items - 1].part < PART_CALL) /* drop an event that did not end */
		run->items--;
	if (run->leads && run->end != END_NEEDS_SIGNATURE)
		count_new_edges(m);
}
