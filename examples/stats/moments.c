#include "stats.h"

double mean(const double *readings, size_t count)
{
	double sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += readings[i];
	return sum / count;
}

double variance(const double *readings, size_t count)
{
	double centre = mean(readings, count), sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += (readings[i] - centre) * (readings[i] - centre);
	return sum / count;
}
