/* Nothing of the library outlives the program's objects, in a parent or in a forked child. */
#include "walk.h"

#include <dirent.h>

static int entries(const char *folder)
{
	int count = 0;
	DIR *listing = opendir(folder);
	while (readdir(listing))
		count++;
	closedir(listing);
	return count;
}

void lifetimes(void)
{
	int descriptors = entries("/proc/self/fd"), threads = entries("/proc/self/task");
	for (int is_synchronous = 0; is_synchronous < 2; is_synchronous++) {
		Channel *channel = is_synchronous ? NULL : rdma_create_event_channel();
		Id *id = fresh(channel, RDMA_PS_TCP);
		TRY("bind", rdma_bind_addr(id, at("0.0.0.0", 7070)));
		if (!fork()) {
			SAY("descriptors of a child", "%d", entries("/proc/self/fd") - descriptors);
			_exit(0);
		}
		wait(NULL);
		DROP(id);
		if (channel)
			rdma_destroy_event_channel(channel);
		SAY("descriptors left", "%d", entries("/proc/self/fd") - descriptors);
		/* A thread that has been joined is listed for a moment more. */
		for (int look = 0; look < 200 && entries("/proc/self/task") > threads; look++)
			usleep(10000);
		SAY("threads left", "%d", entries("/proc/self/task") - threads);
	}
}
