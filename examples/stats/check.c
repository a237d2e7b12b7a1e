#include <stdio.h>

#include "stats.h"

static int differs(const char *what, double got, double wanted)
{
	if (got != wanted)
		printf("failed: %s is %g, not %g\n", what, got, wanted);
	return got != wanted;
}

int main(void)
{
	double readings[16];
	size_t count = drop_missing(readings, parse_readings("9 2 nan 4 5 4 7 nan 4 5", readings, 16));

	return differs("the count", count, 8) || differs("the mean", mean(readings, count), 5) ||
	       differs("the variance", variance(readings, count), 4) ||
	       differs("the median", median(readings, count), 4.5);
}
