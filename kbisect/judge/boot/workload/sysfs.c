/* What sysfs says, where we can know the answer; and the driver core behind it. */
#include <linux/poll.h>

#include "check.h"

CHECK_IN_FOLDER("sysfs-attributes")
{
	long events;
	int fd;

	EXPECT_STR(read_link("/sys/class/mem/null"), "../../devices/virtual/mem/null");
	EXPECT_STR(read_link("/sys/dev/char/1:3/subsystem"), "../../../../class/mem");
	EXPECT_OK(sys(chdir, "/sys/class/mem/null"));
	EXPECT_STR(read_file("dev"), "1:3\n");
	EXPECT_STR(read_file("uevent"), "MAJOR=1\nMINOR=3\nDEVNAME=null\nDEVMODE=0666\n");
	EXPECT_EQ(stat("dev")->stx_mode, S_IFREG | 0444);
	EXPECT_EQ(open("dev", O_WRONLY), -EACCES);
	EXPECT_EQ(mkdir("new"), -EPERM);
	EXPECT_OK(chmod("dev", 0440));
	EXPECT_EQ(stat("dev")->stx_mode, S_IFREG | 0440);
	EXPECT_OK(sys(setxattr, "dev", "trusted.a", "one", 3));
	EXPECT_EQ(sys(getxattr, "dev", "trusted.a", NULL, 0), 3);
	EXPECT_EQ(sys(listxattr, "dev", NULL, 0), sizeof("trusted.a"));

	fd = MUST(open("dev", O_RDONLY));
	EXPECT_EQ(sys(lseek, fd, 2, SEEK_SET), 2);
	EXPECT_STR(read_text(fd), "3\n");
	EXPECT_EQ(wait_for_input(fd), POLLIN);
	EXPECT_EQ(sys(mmap, NULL, PAGE, PROT_READ, MAP_SHARED, fd), -ENODEV);

	events = atol(read_file("/sys/kernel/uevent_seqnum"));
	EXPECT_OK(write_file("uevent", "change 12345678-1234-1234-1234-123456789abc A=1"));
	EXPECT_OK(write_file("/sys/bus/platform/uevent", "change"));
	EXPECT_GE(atol(read_file("/sys/kernel/uevent_seqnum")), events + 2);
	EXPECT_EQ(*read_file("/sys/devices/system/cpu/online"), '0');

	EXPECT_OK(sys(chdir, "/sys/module/printk/parameters"));
	EXPECT_OK(write_file("console_suspend", "off"));
	EXPECT_EQ(write_file("console_suspend", "maybe"), -EINVAL);
	EXPECT_STR(read_file("console_suspend"), "N\n");
}

/*
 * The only device sure to have a driver is the console, which we need. So lend
 * the alarmtimer driver, whose probe does nothing, to a device that has none.
 */
#define DRIVER	"/sys/bus/platform/drivers/alarmtimer"

static bool try_binding(const char *device)
{
	EXPECT_OK(sys(chdir, format("/sys/bus/platform/devices/%s", device)));
	if (!access("driver", 0))
		return false;
	EXPECT_EQ(write_file(DRIVER "/bind", device), -ENODEV);
	EXPECT_OK(write_file("driver_override", "alarmtimer\n"));
	EXPECT_STR(read_file("driver_override"), "alarmtimer\n");
	/* The device may be waiting for a supplier. */
	return !write_file(DRIVER "/bind", device);
}

CHECK("driver-bind")
{
	struct dir devices = { MUST(open("/sys/bus/platform/devices", O_DIRECTORY)) };
	struct dirent *device;

	do {
		device = next_entry(&devices);
		EXPECT(device);
	} while (!try_binding(device->name));

	EXPECT_HAS(read_link("driver"), "/bus/platform/drivers/alarmtimer");
	EXPECT_HAS(read_file("uevent"), "DRIVER=alarmtimer\n");
	EXPECT_OK(write_file(DRIVER "/unbind", device->name));
	EXPECT_EQ(access("driver", 0), -ENOENT);
	EXPECT_EQ(write_file(DRIVER "/unbind", device->name), -ENODEV);
	EXPECT_OK(write_file("/sys/bus/platform/drivers_probe", device->name));
	EXPECT_OK(access(format(DRIVER "/%s", device->name), 0));
	EXPECT_OK(write_file(DRIVER "/unbind", device->name));
	EXPECT_OK(write_file("driver_override", "\n"));
}
