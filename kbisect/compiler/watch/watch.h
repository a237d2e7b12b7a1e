/* The watch library is preloaded into all that a project's build and test start. It writes reports into the
 * folder $KBISECT_WATCH, and __init__.py reads them. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define REPORT_PATH (PATH_MAX + 96)

extern char folder[PATH_MAX]; /* empty if nobody is watching */
extern char program[PATH_MAX];

static inline bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/* Writes the report for a file that is loaded. Gives the report's path in `report` if it is a new one. */
void report_loaded(const char *path, bool only_if_static, char report[REPORT_PATH]);
bool is_static(const char *path);
void watch_crashes(void);
void watch_calls(void);
void watch_children(void);
