#include <stdlib.h>

#include "stats.h"

static int compare(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

double median(double *readings, size_t count)
{
	qsort(readings, count, sizeof *readings, compare);
	return (readings[(count - 1) / 2] + readings[count / 2]) / 2;
}
