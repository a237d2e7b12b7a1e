/* Makes up values: arguments, the content of memory and the answers of callees. */
#include "machine.h"

#define PICK(table, number) (table[(number) % (sizeof(table) / sizeof(table[0]))])

static u16 *index_entry(struct machine *m, u32 space, u64 address)
{
	for (u64 place = hash(space, address);; place++) {
		u16 *entry = &PICK(m->given_index, place);

		if (!*entry || (m->run.given[*entry - 1].space == space && m->run.given[*entry - 1].address == address))
			return entry;
	}
}

void index_given_cells(struct machine *m)
{
	memset(m->given_index, 0, sizeof(m->given_index));
	for (u32 i = 0; i < m->run.given_count; i++)
		*index_entry(m, m->run.given[i].space, m->run.given[i].address) = i + 1;
}

const struct cell *given_cell(struct machine *m, u32 space, u64 address)
{
	u16 entry = *index_entry(m, space, address);

	return entry ? &m->run.given[entry - 1] : NULL;
}

/* Add a cell to those that the leader has used, and give its value. */
u64 keep_cell(struct machine *m, struct cell cell)
{
	if (m->run.cells == MOST_CELLS)
		end_run(m, END_OUT_OF_ROOM);
	else
		m->cells[m->run.cells++] = cell;
	m->mailbox->cells = m->run.cells;
	return cell.value;
}

/* Give the pointer that belongs to a cell. It depends on no seed, so what it points to survives a mutation. */
u64 fresh_pointer(int word, u32 space, u64 address)
{
	u64 number = hash(space, address);

	return word == 8 ? 0x7e0000008000 + (number % (1 << 22) << 16) : 0x90008000 + (number % (1 << 14) << 16);
}

static u64 made_up_integer(u64 random, int size, int zeros)
{
	static const long long edges[] = { -1, -1, -2, -22, 127, 128, 255, 256, 4095, 4096, 32768, 65535, 65536 };
	u64 top = 1ull << (8 * size - 1), rest = random >> 16;

	if (random % 100 < (u64)zeros)
		return 0;
	switch (random / 100 % 16) {
	case 0 ... 2: return 1;
	case 3 ... 5: return 2 + rest % 7;
	case 6 ... 7: return rest % 130;
	case 8: return -(rest % 130);
	case 9: return PICK(edges, rest);
	case 10: return (rest & 2 && size == 8 ? 1ull << 31 << (rest >> 2 & 1) : top) - (rest & 1);
	case 11: return 1ull << rest % (8 * size);
	case 12: return hash(random, 1) >> rest % 64;
	default: return hash(random, 1);
	}
}

static u64 made_up_float(u64 random, int size)
{
	static const double edges[] = {
		0, -0.0, 1, -1, 0.5, -2.5, 0x1p31, 0x1p53, 0x1p63, -0x1p63, 1e30, __builtin_inf(), -__builtin_inf(),
		__builtin_nan(""),
	};
	double wide = random & 1 ? PICK(edges, random >> 8) : (short)(random >> 8) / (random & 2 ? 1.0 : 100.0);
	float narrow = wide;

	return size == 8 ? load(&wide, 8) : load(&narrow, 4);
}

static u64 invent(struct machine *m, u32 space, u64 address, int size, int type)
{
	u64 random = hash(m->run.seed, hash(space, address)), rest = hash(random, 2);
	/* Each seed has its own share of zeros: some paths need many, and others few. */
	int zeros = 4 + hash(m->run.seed, 3) % 4 * 14, chance = random % 100;
	const struct cell *earlier = m->run.cells ? &m->cells[m->run.cells - 1 - rest % m->run.cells % 12] : NULL;

	if (type == SCALAR_BOOL)
		return random & 1;
	if (type == SCALAR_FLOAT)
		return made_up_float(random, size);
	if (type == SCALAR_INTEGER)
		return made_up_integer(random, size, space >= SPACE_ANSWERS ? 30 + zeros : 12);
	if (type == SCALAR_UNKNOWN && size == 8 && chance >= 96)
		return made_up_float(rest, size);
	if (type == SCALAR_UNKNOWN && (size != m->cpu.word || chance >= 55))
		return made_up_integer(rest, size, zeros + 10);
	if (type == SCALAR_POINTER && chance >= 88)
		return chance < 97 || space == SPACE_ARGUMENTS ? 0 : -1 - rest % 30;
	/* Lists end, and pointers are equal, only if some pointers lead back. */
	if (chance < 3 && space == SPACE_MEMORY)
		return address;
	if (chance < 6 && earlier && earlier->size == size && earlier->space == SPACE_MEMORY)
		return earlier->address;
	if (chance < 9 && earlier && earlier->size == size && earlier->type != SCALAR_SIGNATURE)
		return earlier->value;
	return fresh_pointer(m->cpu.word, space, address);
}

/* Give the value at a place: that of the given cell, or else a new one for the leader and 0 for a follower. */
u64 made_up(struct machine *m, u32 space, u64 address, int size, int type)
{
	const struct cell *given = given_cell(m, space, address);
	u64 value;

	if (!m->run.leads)
		return given ? given->value : 0;
	value = given && given->size == size ? given->value : invent(m, space, address, size, type);
	value = low_bytes(type == SCALAR_BOOL ? value & 1 : value, size);
	return keep_cell(m, (struct cell){ address, value, space, size, type });
}
