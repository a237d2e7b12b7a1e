/* Records the events of a run: each call out of the unit, and the return. It also answers the calls. */
#include "machine.h"

#define LONGEST_TEXT 400
#define SIGNATURE_CELL 0xffff /* its address in the space of a call's answer */
#define HANDED_CELL(argument, offset) (((argument) + 1) << 16 | (offset))

/* Give the text that a pointer to a build's constants points to, or NULL. */
static const char *text_at(struct machine *m, u64 address)
{
	const struct image *image = &m->images[(address - CODE) / CODE_SLOT % SLOTS];
	const u8 *start = m->code + (address - CODE);

	if (!WITHIN(address, image->constants, image->end))
		return NULL;
	for (int i = 0; start[i] && i < LONGEST_TEXT; i++)
		if (start[i] < ' ' && !strchr("\1\t\n\r\33", start[i]))
			return NULL;
	return (const char *)start;
}

/* Give a literal format, or NULL. Some compilers keep literals among their variables, where no other build has them. */
static const char *format_at(struct machine *m, u64 address)
{
	const struct image *image = &m->images[m->run.slot];

	if (!m->run.slot && address - image->variables < image->variables_size && !range_at(m, address))
		return (const char *)image->first_values + (address - image->variables);
	return text_at(m, address);
}

/* Give the token for a pointer that each build would have at another address, or 0 for any other value. */
u64 token_for(struct machine *m, u64 value)
{
	const struct range *range;
	const char *text;
	u64 digest = 0;

	if (!WITHIN(value, STACK, VARIABLES_END))
		return 0;
	if (value <= STACK_END)
		return (u64)TOKEN_STACK << 56;
	if ((range = range_at(m, value)))
		return range->is_shared ? (u64)TOKEN_SHARED << 56 | value :
					  (u64)TOKEN_NAMED << 56 | (u64)range->name << 32 | (value - range->start);
	if (value >= VARIABLES)
		return (u64)TOKEN_PRIVATE << 56;
	if (!WITHIN(value, CODE, CODE_END))
		return WITHIN(value, GLUE, GLUE_END) ? (u64)TOKEN_CODE << 56 : 0;
	if (!(text = text_at(m, value)))
		return (u64)(value < m->images[(value - CODE) / CODE_SLOT].constants ? TOKEN_CODE : TOKEN_CONSTANT) << 56;
	/* Each build spells the folder in __FILE__ in its own way. */
	size_t length = strnlen(text, LONGEST_TEXT);
	bool is_file = length > 2 && text[length - 2] == '.' && strchr("ch", text[length - 1]);

	for (size_t i = 0; i < length; i++)
		digest = is_file && text[i] == '/' ? 0 : hash(digest, text[i]);
	return (u64)TOKEN_TEXT << 56 | digest >> 8;
}

/* Add an item to the trace. Only a value of the size of a word can be a pointer. */
void record(struct machine *m, int part, u64 where, u64 value, int size, u32 mask)
{
	u64 token = size == m->cpu.word ? token_for(m, value) : 0, masked = 0;

	if (m->run.items == MOST_ITEMS)
		return end_run(m, END_OUT_OF_ROOM);
	for (int byte = 0; byte < 8; byte++)
		masked |= mask >> byte & 1 ? value & 0xffull << 8 * byte : 0;
	m->origins[m->run.items] = (struct origin){ value, m->run.steps, mask };
	m->items[m->run.items++] = (struct item){ part, token ? TOKEN : mask, where, token ? token : masked };
}

static void record_value(struct machine *m, int part, u64 where, u64 value, int size)
{
	record(m, part, where, value, size, (1 << size) - 1);
}

void end_event(struct machine *m, int part, u64 where, u64 value)
{
	record_value(m, part, where, value, m->cpu.word);
	if (m->run.end)
		return;
	m->edges_before_event = m->edge_count;
	if (++m->run.events == m->run.most_events || part != PART_CALL)
		end_run(m, END_FINISHED);
}

/* C does not say which NaN an operation gives. */
static u64 one_nan(u64 bits, int size)
{
	u64 infinity = size == 8 ? 0x7ffull << 52 : 0xffull << 23;

	return (bits & ~(1ull << (8 * size - 1))) > infinity ? infinity | infinity >> 1 : bits;
}

static u64 field_value(struct machine *m, const struct field *field)
{
	u64 value = load(m->mailbox->values + field->offset, field->seen_size);

	return field->type == SCALAR_FLOAT ? one_nan(value, field->size) : value;
}

static void record_fields(struct machine *m, int part, const struct field *fields, int count)
{
	for (int i = 0; i < count; i++) {
		record_value(m, part, i, field_value(m, &fields[i]), fields[i].seen_size);
		m->origins[m->run.items - 1].raw = load(m->mailbox->values + fields[i].offset, fields[i].seen_size);
	}
}

void make_up_fields(struct machine *m, u32 space, const struct field *fields, int count)
{
	for (int i = 0; i < count; i++) {
		u64 value = made_up(m, space, i, fields[i].size, fields[i].type);

		memcpy(m->mailbox->values + fields[i].offset, &value, fields[i].size);
	}
}

/* Give the size of what an argument points to. For a buffer, that is taken to be a later integer argument. */
static u64 handed_size(struct machine *m, int argument)
{
	const struct field *fields = m->calling->fields;

	if (fields[argument].pointee_size > 1)
		return fields[argument].pointee_size;
	for (int i = argument + 1; i < m->calling->arguments; i++)
		if (fields[i].type == SCALAR_INTEGER && fields[i].size >= 4)
			return field_value(m, &fields[i]) <= 4 * PAGE ? field_value(m, &fields[i]) : 0;
	return fields[argument].pointee_size;
}

/* Say how many bytes to make up at a place in a handed object: the most that the leader has left unset. */
static int unset_size(struct machine *m, const u8 *object, u64 offset, u64 room)
{
	for (int size = m->cpu.word; size; size /= 2) {
		int unset = 0, padding = 0; /* GCC gives padding zeros, and not its pattern */

		for (int i = 0; i < size && offset % size == 0 && size <= room; i++) {
			padding += unset && !object[offset + i];
			unset += object[offset + i] == m->run.pattern;
		}
		if (unset + padding == size && (unset > 1 || !padding))
			return size;
	}
	return 0;
}

/* Record an object on the stack that a callee is handed, and fill it in as the callee might. */
static void hand_over(struct machine *m, int argument, u32 space)
{
	const struct field *field = &m->calling->fields[argument];
	u64 address = field_value(m, field), size = handed_size(m, argument), word = m->cpu.word, value;
	u8 *object = m->stack + (address - STACK);
	bool was_unset = false;

	size = size < MOST_HANDED ? size : MOST_HANDED;
	if (!WITHIN(address, STACK, STACK_END - size))
		return;
	/* Fill what is unset first, so that it is the same in every build. */
	for (u64 offset = 0, filled; offset < size; offset += filled ? filled : 1) {
		const struct cell *given = given_cell(m, space, HANDED_CELL(argument, offset));

		filled = m->run.leads ? unset_size(m, object, offset, size - offset) : given ? given->size : 0;
		if (filled && filled <= size - offset) {
			value = made_up(m, space, HANDED_CELL(argument, offset), filled, SCALAR_UNKNOWN);
			memcpy(object + offset, &value, filled);
			was_unset = true;
		}
	}
	for (u64 offset = 0; offset < size && (field->pointee_size > 1 || (size > 1 && !was_unset)); offset += word) {
		int part = field->pointee_size > 1 ? PART_HANDED : PART_BUFFER;
		int rest = size - offset < word ? size - offset : word;

		record_value(m, part, argument << 16 | offset, load(object + offset, rest), rest);
	}
	if (!was_unset && field->is_writable && size == field->pointee_size && size <= 8 && !(size & (size - 1)) && size) {
		value = made_up(m, space, HANDED_CELL(argument, MOST_HANDED), size, SCALAR_UNKNOWN);
		memcpy(object, &value, size);
	}
}

/* Tell the stub which further arguments its format asks for. Only a format that is a literal is read. */
static void read_format(struct machine *m)
{
	const char *at = format_at(m, field_value(m, &m->calling->fields[m->calling->arguments - 1]));
	u8 *kind = m->mailbox->extra_kinds, *last = kind + MOST_EXTRAS - 2;

	while (at && kind < last && (at = strchr(at, '%'))) {
		int longs = 0;

		for (at++; *at && strchr("-+ #0123456789.*hlzjt", *at) && kind < last; at++) {
			longs += *at == 'j' ? 2 : !!strchr("lzt", *at);
			if (*at == '*')
				*kind++ = EXTRA_INT;
		}
		if (*at && strchr("diuxXoc", *at))
			*kind++ = longs > 1 ? EXTRA_LONG_LONG : longs ? EXTRA_LONG : EXTRA_INT;
		else if (*at && strchr("sp", *at))
			*kind++ = EXTRA_POINTER;
		else if (*at && strchr("fgeaFGEA", *at))
			*kind++ = EXTRA_DOUBLE;
		else if (*at != '%')
			break;
		at++;
	}
	*kind = NO_MORE;
}

static void record_extras(struct machine *m)
{
	for (int i = 0; i < MOST_EXTRAS && m->mailbox->extra_kinds[i] != NO_MORE; i++) {
		int kind = m->mailbox->extra_kinds[i];
		int size = kind == EXTRA_INT ? 4 : kind == EXTRA_LONG || kind == EXTRA_POINTER ? m->cpu.word : 8;
		u64 value = m->mailbox->extras[i];

		record_value(m, PART_ARGUMENT, m->calling->arguments + i, kind == EXTRA_DOUBLE ? one_nan(value, 8) : value, size);
	}
}

static void on_called(struct machine *m)
{
	const struct signature *signature = m->calling;
	u32 space = SPACE_ANSWERS + m->run.events;

	record_fields(m, PART_ARGUMENT, signature->fields, signature->arguments);
	if (signature->has_format)
		record_extras(m);
	for (int i = 0; i < signature->arguments; i++)
		if (signature->fields[i].type == SCALAR_POINTER)
			hand_over(m, i, space);
	record_writes(m);
	end_event(m, PART_CALL, m->callee, m->callee_address);
	if (signature->never_returns)
		return end_run(m, END_FINISHED);
	make_up_fields(m, space, signature->fields + signature->arguments, signature->results);
	for (int i = 0; i < m->cpu.scratch.count; i++) /* as a real callee may */
		write_register(m, m->cpu.scratch.ids[i], 0x0101010101010101ull * m->run.junk);
}

static void on_returned(struct machine *m)
{
	const struct signature *signature = &m->signatures[m->run.signature];

	record_fields(m, PART_RESULT, signature->fields + signature->arguments, signature->results);
	record_writes(m);
	end_event(m, PART_RETURN, 0, 0);
}

/* Serve what the glue or the library asks for in the mailbox. */
void on_request(struct machine *m)
{
	int request = m->mailbox->request;

	if (request == RETURNED)
		return on_returned(m);
	if (request == UNDEFINED)
		return end_run(m, END_UNDEFINED_BEHAVIOUR);
	if (request == BULK && m->run.slot) /* the real call would run off the end of its objects */
		return end_run(m, END_OUT_OF_ROOM);
	if (request == BULK) {
		for (int i = 0; i < 3; i++)
			record_value(m, PART_ARGUMENT, i, m->mailbox->extras[i], m->cpu.word);
		end_event(m, PART_CALL, MOST_SYMBOLS + m->mailbox->extras[3], 0);
		return end_run(m, END_FINISHED);
	}
	if (m->calling)
		request == CALLED ? on_called(m) : read_format(m);
}

/* Give the signature of an indirect call. The leader knows it by the call's place, and passes it on in a cell. */
static u64 indirect_signature(struct machine *m)
{
	u32 space = SPACE_ANSWERS + m->run.events;

	if (!m->run.leads)
		return made_up(m, space, SIGNATURE_CELL, 4, SCALAR_SIGNATURE);
	for (u64 i = 0; i < m->site_count; i++)
		if (m->sites[i].address == m->last_block)
			return keep_cell(m, (struct cell){ SIGNATURE_CELL, m->sites[i].signature, space, 4, SCALAR_SIGNATURE });
	if (m->site_count < MOST_SITES)
		end_run(m, END_NEEDS_SIGNATURE);
	return 0;
}

/* Handle a jump to an address that holds no code: a symbol that the unit does not define, or a made-up pointer. */
void on_call_out(struct machine *m, u64 address)
{
	u64 symbol = (CODE - address) / SYMBOL_SPACING, signature;
	bool is_named = WITHIN(symbol, 1, MOST_SYMBOLS) && address == CODE - symbol * SYMBOL_SPACING;

	m->run.end_address = address;
	if (low_bytes(address + NULL_SIZE, m->cpu.word) < 2 * NULL_SIZE || (!is_named && address % 4))
		return end_run(m, END_FAULT);
	m->callee = is_named ? symbol : 0, m->callee_address = is_named ? 0 : address;
	signature = is_named ? m->signature_of_symbol[symbol] : indirect_signature(m);
	if (m->run.end)
		return;
	if (signature) {
		m->calling = &m->signatures[signature];
		save_spared(m);
		return jump(m, m->calling->stub);
	}
	/* With no prototype, compare no arguments and keep every register: the call may come from assembly. */
	record_writes(m);
	u64 answer = made_up(m, SPACE_ANSWERS + m->run.events, 0, m->cpu.word, SCALAR_BOOL);

	end_event(m, PART_CALL, m->callee, m->callee_address);
	write_register(m, m->cpu.result, answer);
	m->calling = NULL;
	m->mailbox->request = CALLED;
	if (!m->run.end)
		jump(m, m->host);
}
