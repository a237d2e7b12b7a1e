/* The crypto API tries each algorithm on known answers, and /proc/crypto has the results. */
#include "check.h"

/* A thread of the kernel's runs each test, and until it is done the algorithm is listed as a larva too. */
static const char *results(void)
{
	timespec moment = { 0, 10 * MSEC };
	const char *text;

	while (find(text = read_file("/proc/crypto"), "type         : larval\n"))
		sys(clock_nanosleep, CLOCK_MONOTONIC, 0, &moment);
	return text;
}

static void expect_passed(const char *driver)
{
	const char *entry = EXPECT_HAS(results(), format("driver       : %s", driver));

	EXPECT(skip_prefix(EXPECT_HAS(entry, "selftest     : "), "passed\n"));
}

CHECK_WITH("crypto-selftests", "/proc/crypto")
{
	const char *text = results();

	EXPECT_HAS(text, "selftest     : passed\n");
	EXPECT(!find(text, "selftest     : unknown\n"));
}

EXERCISE("blake2b_generic")
{
	expect_passed("blake2b-512");
}

EXERCISE("cast5_generic")
{
	expect_passed("cast5");
}

EXERCISE("lzo")
{
	expect_passed("lzo");
}

EXERCISE("sha3_generic")
{
	expect_passed("sha3-256");
}

EXERCISE("sha512_generic")
{
	expect_passed("sha384");
}

EXERCISE("xxhash_generic")
{
	expect_passed("xxhash64");
}
