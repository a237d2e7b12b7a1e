/* Reports each program and library that is loaded, with its stamps, and each command that is run. */
#include "watch.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>

#define STAMP "kbisect-stamp:"
#define LONGEST_STAMP 80

char folder[PATH_MAX], program[PATH_MAX];

/* It reads ELF of either width, as a 64-bit shell may start a 32-bit program. */
bool is_static(const char *path)
{
	union { Elf32_Ehdr narrow; Elf64_Ehdr wide; } elf;
	int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	bool found = read(file, &elf, sizeof elf) == sizeof elf && !memcmp(&elf, ELFMAG, SELFMAG);
	bool wide = found && elf.wide.e_ident[EI_CLASS] == ELFCLASS64;

	for (int i = 0; found && i < (wide ? elf.wide.e_phnum : elf.narrow.e_phnum); i++) {
		off_t at = wide ? elf.wide.e_phoff + i * sizeof(Elf64_Phdr) : elf.narrow.e_phoff + i * sizeof(Elf32_Phdr);
		Elf32_Word type;

		found = pread(file, &type, sizeof type, at) == sizeof type && type != PT_INTERP;
	}
	close(file);
	return found;
}

static void copy_stamps(const char *path, size_t size, int report)
{
	int file = open(path, O_RDONLY | O_CLOEXEC);
	char *content = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0), *at = content, *end;

	close(file);
	if (content == MAP_FAILED)
		return;
	while ((at = memmem(at, content + size - at, STAMP, strlen(STAMP)))) {
		size_t left = content + size - at;

		end = memchr(at, ';', left < LONGEST_STAMP ? left : LONGEST_STAMP);
		if (end && write(report, at, end + 1 - at) < 0)
			break;
		at += strlen(STAMP);
	}
	munmap(content, size);
}

/* No build puts its files there, and some are large: `ar` loads all of LLVM as a plug-in. */
static bool is_the_systems(const char *path)
{
	return starts_with(path, "/usr/bin/") || starts_with(path, "/usr/lib/") || starts_with(path, "/lib/");
}

/* The report is named after the file's identity, so only the first process to load a file reads it. */
void report_loaded(const char *path, bool only_if_static, char report[REPORT_PATH])
{
	char here[PATH_MAX] = "";
	struct stat64 about;
	int file = -1;

	if (*folder && !stat64(path, &about) && (!only_if_static || is_static(path))) {
		snprintf(report, REPORT_PATH, "%s/loaded.%llx.%llx.%llx.%lx", folder, (long long)about.st_dev,
			 (long long)about.st_ino, (long long)about.st_ctim.tv_sec, (long)about.st_ctim.tv_nsec);
		file = open(report, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
	}
	if (file < 0) {
		*report = 0;
		return;
	}
	if (*path != '/' && getcwd(here, sizeof here - 1))
		strcat(here, "/");
	if (writev(file, (struct iovec[]){ { here, strlen(here) }, { (char *)path, strlen(path) + 1 } }, 2) > 0 &&
	    !is_the_systems(path))
		copy_stamps(path, about.st_size, file);
	close(file);
}

static int report_module(struct dl_phdr_info *module, size_t size, void *unused)
{
	char report[REPORT_PATH];

	report_loaded(*module->dlpi_name ? module->dlpi_name : program, false, report);
	return 0;
}

static int count_loads(struct dl_phdr_info *module, size_t size, void *count)
{
	*(unsigned long long *)count = module->dlpi_adds;
	return 1;
}

__attribute__((destructor)) static void report_modules(void)
{
	static unsigned long long reported;
	unsigned long long loads = 0;
	int error = errno;

	dl_iterate_phdr(count_loads, &loads);
	if (*folder && loads != reported) {
		reported = loads;
		dl_iterate_phdr(report_module, NULL);
	}
	errno = error;
}

/* Wrapping dlopen() would change where it searches, which depends on its caller. On most arches a library's
 * start-up code calls this function. On the others the library is seen when it is closed, or at exit. */
EXPORTED void __gmon_start__(void)
{
	report_modules();
}

EXPORTED int dlclose(void *library)
{
	report_modules();
	return ((int (*)(void *))dlsym(RTLD_NEXT, "dlclose"))(library);
}

/* Only if the file is there. Each record is a count, a folder and that many words, each ended by a NUL. */
static void report_command(int count, char **words)
{
	char path[REPORT_PATH], number[16], here[PATH_MAX];
	int file;

	snprintf(path, sizeof path, "%s/commands", folder);
	if (count < 2 || !getcwd(here, sizeof here) || (file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC)) < 0)
		return;
	struct iovec parts[] = {
		{ number, snprintf(number, sizeof number, "%d", count) + 1 },
		{ here, strlen(here) + 1 },
		{ words[0], strchr(words[count - 1], 0) + 1 - words[0] }, /* the kernel lays them end to end */
	};
	while (writev(file, parts, 3) < 0 && errno == EINTR)
		;
	close(file);
}

__attribute__((constructor)) static void start(int count, char **words)
{
	const char *wanted = getenv("KBISECT_WATCH");
	int error = errno;

	if (wanted && readlink("/proc/self/exe", program, sizeof program - 1) > 0) {
		snprintf(folder, sizeof folder, "%s", wanted);
		report_modules();
		report_command(count, words);
		watch_crashes();
		watch_calls();
	}
	watch_children();
	errno = error;
}
