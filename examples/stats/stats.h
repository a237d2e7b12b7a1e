/* Statistics of readings, some of which may be missing. A missing one is NaN. */
#include <stddef.h>

size_t parse_readings(const char *text, double *readings, size_t room);
size_t drop_missing(double *readings, size_t count);
double mean(const double *readings, size_t count);
double variance(const double *readings, size_t count);
double median(double *readings, size_t count);
