/* The least that any CM on umad can cost: the five MADs of a connection, with nothing in them and
 * no state or timers. It uses rxe0 of the lab.
 *   floor server COUNT | floor client IPV4-ADDRESS COUNT WINDOW */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <rdma/ib_user_mad.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum attribute { NONE, REQ = 0x10, REP = 0x13, RTU = 0x14, DREQ = 0x15, DREP = 0x16 };
enum { CM_CLASS = 7, CM_VERSION = 2, METHOD_SEND = 3, GID_INDEX_OF_IPV4 = 1 };

struct packet {
	struct ib_user_mad_hdr umad;
	uint8_t base_version, class, class_version, method;
	uint32_t status, tid[2];
	uint16_t attribute;
	uint8_t rest[238];
};

static int device;
static struct packet outgoing = {
	.umad = {.grh_present = 1, .gid_index = GID_INDEX_OF_IPV4, .hop_limit = 64},
	.base_version = 1, .class = CM_CLASS, .class_version = CM_VERSION, .method = METHOD_SEND,
};

static void transmit(enum attribute attribute)
{
	/* umad refuses a TID that is still in flight. */
	outgoing.tid[1]++;
	outgoing.attribute = htons(attribute);
	if (write(device, &outgoing, sizeof outgoing) != sizeof outgoing)
		err(1, "cannot send");
}

/* Waits for a MAD, and answers it as a CM would. */
static enum attribute answer_next(void)
{
	struct packet incoming;
	if (read(device, &incoming, sizeof incoming) < 0)
		err(1, "cannot receive");
	memcpy(outgoing.umad.gid, incoming.umad.gid, sizeof incoming.umad.gid);
	enum attribute came = ntohs(incoming.attribute);
	enum attribute answer = came == REQ ? REP : came == REP ? RTU : came == DREQ ? DREP : NONE;
	if (answer != NONE)
		transmit(answer);
	return came;
}

static void ask(enum attribute request, int count, int window)
{
	for (int sent = 0; sent < count + window; sent++) {
		if (sent >= window)
			answer_next();
		if (sent < count)
			transmit(request);
	}
}

int main(int argc, char **argv)
{
	struct ib_user_mad_reg_req2 agent = {
		.qpn = 1, .mgmt_class = CM_CLASS, .mgmt_class_version = CM_VERSION, .method_mask = {1 << METHOD_SEND},
	};
	char peer[64];
	device = open("/dev/infiniband/umad0", O_RDWR);
	if (device < 0 || ioctl(device, IB_USER_MAD_REGISTER_AGENT2, &agent))
		err(1, "cannot take the CM class");
	outgoing.umad.id = agent.id;
	outgoing.umad.qpn = htonl(1);
	outgoing.umad.qkey = htonl(0x80010000);
	if (argc == 3) {
		fputs("listening\n", stderr);
		for (int closed = 0; closed < atoi(argv[2]);)
			closed += answer_next() == DREQ;
	} else if (argc == 5 && snprintf(peer, sizeof peer, "::ffff:%s", argv[2]) &&
		   inet_pton(AF_INET6, peer, outgoing.umad.gid) == 1) {
		ask(REQ, atoi(argv[3]), atoi(argv[4]));
		ask(DREQ, atoi(argv[3]), atoi(argv[4]));
	} else {
		errx(2, "usage: floor server COUNT | floor client IPV4-ADDRESS COUNT WINDOW");
	}
	/* Closing the device would cancel the last send. */
	return usleep(100000);
}
