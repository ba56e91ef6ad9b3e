/*
 * A peer whose RMPP is the kernel's, on raw umad: class 0x30, version 1, vendor 0x001405.
 *
 *   rmpp-peer serve SECONDS
 *   rmpp-peer ask GID_INDEX ADDRESS SEND_BYTES REPLY_BYTES TIMEOUT_MS
 *
 * Byte i of every body is i % 251. A request is a Set by RMPP, or with SEND_BYTES 0 a plain Get.
 * Its attribute modifier is the size of the response's body; 0 asks for a plain GetResp.
 * The server answers a wrong body with status 0x001c, and exits with 1 in the end.
 *
 * The kernel waits TIMEOUT_MS for all of the response, and 2 s for an ACK. It must be above 2000:
 * with less, the kernel repeats nothing after the first ACK, and one lost segment stalls it.
 */
#include <arpa/inet.h>
#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <rdma/ib_user_mad.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { CLASS = 0x30, OUI = 0x001405, ATTRIBUTE = 0xff00, MAX_BODY = 8 << 20 };
enum { GET = 0x01, SET = 0x02, GET_RESP = 0x81, ACTIVE = 1, BAD_VALUE = 0x1c };
enum { HEADERS = 40, PLAIN_BODY = 216, RETRIES = 20, ATTEMPTS = 3, PATIENCE_S = 400 };

static struct {
	struct ib_user_mad_hdr umad;
	uint8_t base_version, class, class_version, method;
	uint16_t status, class_specific;
	uint64_t tid;
	uint16_t attribute, reserved;
	uint32_t modifier;
	uint8_t rmpp_version, rmpp_type, rmpp_flags, rmpp_status;
	uint32_t segment, length, oui;
	uint8_t body[MAX_BODY];
} packet;

static int fd;
static uint32_t agent;

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void open_agent(uint64_t methods)
{
	struct ib_user_mad_reg_req2 request = {
		.qpn = 1, .mgmt_class = CLASS, .mgmt_class_version = 1,
		.method_mask = { methods }, .oui = OUI, .rmpp_version = 1,
	};

	fd = open("/dev/infiniband/umad0", O_RDWR);
	if (fd < 0 || ioctl(fd, IB_USER_MAD_REGISTER_AGENT2, &request))
		err(2, "register on umad0");
	agent = request.id;
}

static void send_packet(uint8_t method, size_t size, unsigned timeout_ms)
{
	if (size > MAX_BODY)
		errx(2, "%zu bytes are over the limit of %d", size, MAX_BODY);
	packet.umad.id = agent;
	packet.umad.timeout_ms = timeout_ms;
	packet.umad.retries = RETRIES;
	packet.method = method;
	packet.rmpp_version = packet.rmpp_type = size ? 1 : 0;
	packet.rmpp_flags = size ? ACTIVE : 0;
	size = size ? size : PLAIN_BODY;
	for (size_t i = 0; i < size; i++)
		packet.body[i] = i % 251;
	if (write(fd, &packet, sizeof packet.umad + HEADERS + size) < 0)
		warn("write");
}

/* The size of the next body, or -1 for a timeout notice or if nothing comes until `end`. */
static ssize_t receive_packet(double end)
{
	struct pollfd readable = { .fd = fd, .events = POLLIN };
	double left = end - now();

	if (left <= 0 || poll(&readable, 1, left * 1000 + 1) <= 0)
		return -1;
	ssize_t size = read(fd, &packet, sizeof packet);
	if (size < 0)
		err(2, "read");
	return packet.umad.status ? -1 : size - (ssize_t)sizeof packet.umad - HEADERS;
}

static int body_is_right(size_t size)
{
	for (size_t i = 0; i < size; i++)
		if (packet.body[i] != i % 251)
			return 0;
	return 1;
}

static int serve(double seconds)
{
	int failed = 0;

	/* Get is needed for Set too: the ACKs of a GetResp have that method. */
	open_agent(1 << GET | 1 << SET);
	puts("ready");
	for (double end = now() + seconds; now() < end;) {
		ssize_t size = receive_packet(end);
		if (size < 0)
			continue;
		size = packet.rmpp_flags & ACTIVE ? size : 0;
		int is_right = body_is_right(size);
		size_t reply = be32toh(packet.modifier);
		printf("received %zd bytes, %s\n", size, is_right ? "right" : "WRONG");
		failed |= !is_right;
		packet.status = htobe16(is_right ? 0 : BAD_VALUE);
		send_packet(GET_RESP, reply, 0);
	}
	return failed;
}

static void set_peer(int gid_index, const char *address)
{
	uint8_t *gid = packet.umad.gid;

	packet.umad = (struct ib_user_mad_hdr){
		.qpn = htobe32(1), .grh_present = 1, .gid_index = gid_index, .hop_limit = 64,
	};
	if (inet_pton(AF_INET, address, gid + 12) == 1)
		gid[10] = gid[11] = 0xff;
	else if (inet_pton(AF_INET6, address, gid) != 1)
		errx(2, "%s is no IP address", address);
}

static int ask(int gid_index, const char *address, size_t size, size_t reply, unsigned timeout_ms)
{
	double start = now();

	open_agent(0);
	/* The kernel never repeats a request that was acknowledged, even if the response is lost. */
	for (int attempt = 1; attempt <= ATTEMPTS; attempt++) {
		memset(&packet, 0, sizeof packet.umad + HEADERS);
		set_peer(gid_index, address);
		packet.base_version = packet.class_version = 1;
		packet.class = CLASS;
		packet.tid = htobe64(attempt);
		packet.attribute = htobe16(ATTRIBUTE);
		packet.modifier = htobe32(reply);
		packet.oui = htobe32(OUI);
		send_packet(size ? SET : GET, size, timeout_ms);
		ssize_t got = receive_packet(now() + PATIENCE_S);
		if (got < 0)
			continue;
		int is_right = !packet.status && (!reply || ((size_t)got == reply && body_is_right(got)));
		printf("sent %zu bytes, received %zd, %s, attempt %d, %.2f s\n", size, got,
		       is_right ? "right" : "WRONG", attempt, now() - start);
		return !is_right;
	}
	printf("sent %zu bytes, no response in %d attempts\n", size, ATTEMPTS);
	return 1;
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	if (argc == 3 && !strcmp(argv[1], "serve"))
		return serve(atof(argv[2]));
	if (argc == 7 && !strcmp(argv[1], "ask"))
		return ask(atoi(argv[2]), argv[3], atol(argv[4]), atol(argv[5]), atoi(argv[6]));
	errx(2, "usage: serve SECONDS | ask GID_INDEX ADDRESS SEND_BYTES REPLY_BYTES TIMEOUT_MS");
}
