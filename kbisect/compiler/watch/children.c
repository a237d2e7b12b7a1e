/* Follows the programs that a process starts. A static one cannot be preloaded, so its parent reports it. One
 * whose environment was cleared, or that has an LD_PRELOAD of its own, is given the library again. */
#include "watch.h"

#include <errno.h>
#include <spawn.h>
#include <stdarg.h>

#define PRELOAD "LD_PRELOAD="
#define WATCH "KBISECT_WATCH="
#define HIDE "KBISECT_HIDE=1" /* the child was not meant to have these variables, and drops them */

/* A child's start. It lies on the stack, as the caller may have come from vfork(). */
struct start {
	char report[REPORT_PATH], preload[2 * PATH_MAX], watch[sizeof WATCH + PATH_MAX];
};

static char library[PATH_MAX], emulator[NAME_MAX];
static __typeof__(execve) *real_execve, *real_execvpe;
static __typeof__(posix_spawn) *real_posix_spawn, *real_posix_spawnp;

static size_t length(char *const *words)
{
	size_t count = 0;

	while (words && words[count])
		count++;
	return count;
}

static void find_real_functions(void)
{
	if (real_posix_spawnp)
		return;
	real_execve = dlsym(RTLD_NEXT, "execve");
	real_execvpe = dlsym(RTLD_NEXT, "execvpe");
	real_posix_spawn = dlsym(RTLD_NEXT, "posix_spawn");
	real_posix_spawnp = dlsym(RTLD_NEXT, "posix_spawnp");
}

void watch_children(void)
{
	size_t count = length(environ);
	Dl_info self;

	find_real_functions();
	if (dladdr(library, &self))
		snprintf(library, sizeof library, "%s", self.dli_fname);
	snprintf(emulator, sizeof emulator, "%s", getenv("KBISECT_RUN") ?: "");
	if (count >= 3 && !strcmp(environ[count - 1], HIDE)) {
		char *ours = strrchr(environ[count - 3], ':');

		if (ours)
			*ours = 0;
		environ[count - (ours ? 2 : 3)] = NULL;
	}
}

static const char *search_path(const char *name, char found[PATH_MAX])
{
	const char *rest = getenv("PATH"), *end;

	for (; rest && !strchr(name, '/'); rest = *end ? end + 1 : NULL) {
		end = strchrnul(rest, ':');
		snprintf(found, PATH_MAX, "%.*s%s%s", (int)(end - rest), rest, end > rest ? "/" : "", name);
		if (!access(found, X_OK))
			return found;
	}
	return name;
}

/* Reports the program if it is static, and fills `changed` with the environment that it is to get. */
static void prepare(struct start *start, const char *path, char *const argv[], char *const envp[], char **changed)
{
	const char *preload = "", *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
	bool has_folder = false;
	size_t count = 0;

	find_real_functions();
	if (*emulator && !strcmp(name, emulator))
		for (size_t i = 1; i < length(argv) && path != argv[i - 1]; i++)
			if (!access(argv[i], X_OK) && strcmp(argv[i - 1], "-L"))
				path = argv[i];
	report_loaded(path, true, start->report);
	for (size_t i = 0; envp && envp[i]; i++) {
		preload = starts_with(envp[i], PRELOAD) ? envp[i] + strlen(PRELOAD) : preload;
		has_folder |= starts_with(envp[i], WATCH);
	}
	bool is_missing = *folder && !(has_folder && strstr(preload, library)) && !is_static(path);

	for (size_t i = 0; envp && envp[i]; i++)
		if (!is_missing || !starts_with(envp[i], PRELOAD))
			changed[count++] = envp[i];
	if (is_missing) {
		snprintf(start->preload, sizeof start->preload, PRELOAD "%s%s%s", preload, *preload ? ":" : "", library);
		snprintf(start->watch, sizeof start->watch, WATCH "%s", folder);
		changed[count++] = start->preload;
	}
	if (is_missing && !has_folder) {
		changed[count++] = start->watch;
		changed[count++] = HIDE;
	}
	changed[count] = NULL;
}

/* A program that did not start was not loaded. */
static int finish(struct start *start, int result)
{
	int error = errno;

	if (result && *start->report)
		unlink(start->report);
	errno = error;
	return result;
}

#define START(path, call) \
	struct start start; \
	char *changed[length(envp) + 4]; \
	prepare(&start, path, argv, envp, changed); \
	return finish(&start, call)

EXPORTED int execve(const char *path, char *const argv[], char *const envp[])
{
	START(path, real_execve(path, argv, changed));
}

EXPORTED int execvpe(const char *name, char *const argv[], char *const envp[])
{
	START(search_path(name, (char[PATH_MAX]){}), real_execvpe(name, argv, changed));
}

EXPORTED int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
			 const posix_spawnattr_t *attributes, char *const argv[], char *const envp[])
{
	START(path, real_posix_spawn(pid, path, actions, attributes, argv, changed));
}

EXPORTED int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
			  const posix_spawnattr_t *attributes, char *const argv[], char *const envp[])
{
	START(search_path(name, (char[PATH_MAX]){}), real_posix_spawnp(pid, name, actions, attributes, argv, changed));
}

/* The C library's own versions of the rest would not call the functions above. */
EXPORTED int execv(const char *path, char *const argv[])
{
	return execve(path, argv, environ);
}

EXPORTED int execvp(const char *name, char *const argv[])
{
	return execvpe(name, argv, environ);
}

#define WITH_LIST(function, exec, envp) \
	EXPORTED int function(const char *path, const char *first, ...) \
	{ \
		size_t count = 1; \
		va_list rest; \
		for (va_start(rest, first); va_arg(rest, char *);) \
			count++; \
		va_end(rest); \
		char *argv[count + 1]; \
		argv[0] = (char *)first; \
		va_start(rest, first); \
		for (size_t i = 1; i <= count; i++) \
			argv[i] = va_arg(rest, char *); \
		char **environment = envp; \
		va_end(rest); \
		return exec(path, argv, environment); \
	}

WITH_LIST(execl, execve, environ)
WITH_LIST(execlp, execvpe, environ)
WITH_LIST(execle, execve, va_arg(rest, char **))
