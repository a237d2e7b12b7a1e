/* execve() of ELF files and scripts. */
#include <linux/auxvec.h>
#include <linux/elf.h>

#include "check.h"

#define KEPT_FD		20
#define CLOSED_FD	21

static const char *const env[] = { "kbisect_exec=1", "colour=green", NULL };

/* Check what exec sets up, then print the arguments for the parent to check. */
void exec_helper(void)
{
	static volatile int data = 42, bss;

	EXPECT_EQ(data, 42);
	EXPECT_EQ(bss, 0);
	EXPECT_STR(getenv("colour"), "green");
	EXPECT_EQ(environ[2], NULL);
	EXPECT_EQ(getauxval(AT_EUID), sys(geteuid));
	EXPECT_EQ(getauxval(AT_SECURE), sys(geteuid) != sys(getuid));
	EXPECT_EQ(getauxval(AT_CLKTCK), 100);
	EXPECT_EQ(sys(fcntl, CLOSED_FD, F_GETFD), -EBADF);
	EXPECT_STR(read_link("/proc/self/exe"), "/init");

	for (char **arg = argv; *arg; arg++)
		EXPECT_OK(put(KEPT_FD, format("<%s>", *arg)));
	exit(7);
}

/* Gives the pipe that the helper will print to. */
static int prepare(void)
{
	int fds[2];

	EXPECT_OK(sys(pipe2, fds, O_NONBLOCK));
	EXPECT_EQ(sys(dup3, fds[1], KEPT_FD, 0), KEPT_FD);
	EXPECT_EQ(sys(dup3, fds[1], CLOSED_FD, O_CLOEXEC), CLOSED_FD);
	return fds[0];
}

static long execute(const char *path)
{
	const char *args[] = { "zero", "", "two words", NULL };

	return sys(execve, path, args, env);
}

static void write_program(const char *path, const char *text)
{
	EXPECT_OK(close(create(path, text)));
	EXPECT_OK(chmod(path, 0755));
}

static void exec_from_thread(void)
{
	const char *args[] = { "thread", NULL };

	EXPECT_OK(sys(execveat, MUST(open("/init", O_PATH)), "", args, env, AT_EMPTY_PATH));
}

static void check_elf(void)
{
	int out = prepare();
	struct thread thread;

	EXPECT_EQ(wait_for(SPAWN(EXPECT_OK(execute("/init")))), EXITED(7));
	EXPECT_STR(read_text(out), "<zero><><two words>");

	/* The thread kills its leader and takes over the pid. */
	EXPECT_EQ(wait_for(SPAWN(start_thread(&thread, exec_from_thread); pause_forever())),
		  EXITED(7));
	EXPECT_STR(read_text(out), "<thread>");
}

CHECK_IN_FOLDER("exec-script")
{
	int out = prepare();

	write_program("inner", "#! /init  -x y \nignored\n");
	write_program("outer", "#!inner\n");
	EXPECT_EQ(wait_for(SPAWN(EXPECT_OK(execute("./outer")))), EXITED(7));
	EXPECT_STR(read_text(out), "</init><-x y><inner><./outer><><two words>");

	write_program("loop", "#!loop\n");
	EXPECT_EQ(execute("loop"), -ELOOP);
	write_program("orphan", "#!/missing\n");
	EXPECT_EQ(execute("orphan"), -ENOENT);
}

static void check_errors(void)
{
	EXPECT_EQ(execute("missing"), -ENOENT);
	EXPECT_EQ(execute("/tmp"), -EACCES);
	EXPECT_EQ(sys(execve, "/init", 8, env), -EFAULT);
	write_program("junk", ELFMAG "and no more");
	EXPECT_EQ(execute("junk"), -ENOEXEC);
	EXPECT_OK(chmod("junk", 0644));
	EXPECT_EQ(execute("junk"), -EACCES);
	EXPECT_EQ(open("/init", O_WRONLY), -ETXTBSY);
}

CHECK_IN_FOLDER("exec-elf")
{
	check_errors();
	check_elf();
}

EXERCISE("binfmt_misc")
{
	EXPECT_OK(mkdir("formats"));
	EXPECT_OK(sys(mount, "none", "formats", "binfmt_misc"));
	EXPECT_OK(write_file("formats/register", ":ours:M:1:\\x41B::/no/interpreter:"));
	EXPECT_STR(read_file("formats/ours"),
		   "enabled\ninterpreter /no/interpreter\nflags: \noffset 1\nmagic 4142\n");
	EXPECT_OK(close(create("program", ".AB")) | chmod("program", 0755));
	EXPECT_EQ(sys(execve, "program", argv, environ), -ENOENT);
	EXPECT_OK(write_file("formats/ours", "-1"));
	EXPECT_EQ(sys(execve, "program", argv, environ), -ENOEXEC);
	EXPECT_OK(sys(umount2, "formats"));
}
