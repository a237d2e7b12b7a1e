#include <stdlib.h>

#include "stats.h"

size_t parse_readings(const char *text, double *readings, size_t room)
{
	size_t count = 0;

	for (char *end; count < room; text = end, count++) {
		readings[count] = strtod(text, &end);
		if (end == text)
			break;
	}
	return count;
}

size_t drop_missing(double *readings, size_t count)
{
	size_t kept = 0;

	for (size_t i = 0; i < count; i++)
		if (readings[i] == readings[i])
			readings[kept++] = readings[i];
	return kept;
}
