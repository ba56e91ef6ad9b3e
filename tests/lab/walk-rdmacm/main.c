/* Walks librdmacm's API, error paths included, with both ends in one process.
 *   walk-rdmacm IPV4 IPV6 ABSENT
 * The first two are this host's addresses on an RDMA port, and nobody on its network has the third.
 * Each line is "what: outcome", with nothing in it that depends on the host or the run, so that the
 * output of two libraries can be compared. */
#include "walk.h"

const char *part, *self, *self6, *absent;
Channel *near, *far;
char filler[255] = "hello";
_Atomic uint32_t next_qpn = 0x700000;

int main(int argc, char **argv)
{
	MUST(argc != 4 && (errno = EINVAL));
	self = argv[1];
	self6 = argv[2];
	absent = argv[3];
	setlinebuf(stdout);
#define WALK(function) part = #function, function()
	WALK(lifetimes);
	MUST(!(near = rdma_create_event_channel()) || !(far = rdma_create_event_channel()));
	WALK(channels);
	WALK(binding);
	WALK(resolving);
	WALK(own_queue_pairs);
	WALK(refusals);
	WALK(endpoints);
	WALK(datagrams);
	WALK(threads_and_forks);
	SAY("events left", "%d %d", is_readable(near, 0), is_readable(far, 0));
	rdma_destroy_event_channel(near);
	rdma_destroy_event_channel(far);
}
