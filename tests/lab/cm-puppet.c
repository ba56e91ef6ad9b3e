/* A librdmacm program that does as it is told, and reports each event. `cm-script` steers it.
 *   cm-puppet ADDRESS <>/dev/tcp/ADDRESS/PORT >&0
 * It listens on port 7471, and connects to that port of ADDRESS. Each connection has a number,
 * which is the text of its REQ's private data.
 *   in:  NUMBER connect ACK_TIMEOUT | NUMBER accept | establish | disconnect | destroy
 *   out: NUMBER EVENT [STATUS] [PRIVATE_DATA] | NUMBER CALL failed: REASON */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(call) do { if (call) { perror(#call); exit(1); } } while (0)

enum { PORT = 7471, FIRST_QPN = 0x1000, NUMBERS = 0x10000 };

static struct rdma_event_channel *channel;
static struct rdma_cm_id *ids[NUMBERS];
static struct sockaddr_in peer = {.sin_family = AF_INET};

static void start_connecting(long number, uint8_t ack_timeout)
{
	CHECK(rdma_create_id(channel, &ids[number], (void *)number, RDMA_PS_TCP));
	CHECK(rdma_set_option(ids[number], RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &ack_timeout, 1));
	CHECK(rdma_resolve_addr(ids[number], NULL, (struct sockaddr *)&peer, 60000));
}

static void send_request(long number)
{
	char text[16];
	struct rdma_conn_param param = {.qp_num = FIRST_QPN + number, .private_data = text};
	param.private_data_len = sprintf(text, "%ld", number);
	CHECK(rdma_connect(ids[number], &param));
}

static void obey(const char *line)
{
	long number;
	char call[16];
	int argument = 0, failed = 0;
	CHECK(sscanf(line, "%ld %15s %d", &number, call, &argument) < 2 || number < 0 || number >= NUMBERS);
	struct rdma_cm_id *id = ids[number];
	if (!strcmp(call, "connect")) {
		start_connecting(number, argument);
	} else if (!strcmp(call, "destroy")) {
		failed = id && rdma_destroy_id(id);
		ids[number] = NULL;
	} else if (!strcmp(call, "accept")) {
		failed = rdma_accept(id, &(struct rdma_conn_param){.qp_num = FIRST_QPN + number});
	} else if (!strcmp(call, "establish")) {
		failed = rdma_establish(id);
	} else {
		CHECK(strcmp(call, "disconnect"));
		failed = rdma_disconnect(id);
	}
	if (failed)
		printf("%ld %s failed: %s\n", number, call, strerror(errno));
}

/* Standard input is not buffered, so that `poll` knows of all that is unread. */
static void read_calls(void)
{
	static char buffer[4096];
	static size_t used;
	ssize_t count = read(0, buffer + used, sizeof buffer - used);
	CHECK(count < 0 && errno != ECONNRESET);
	if (count <= 0)
		exit(0);
	used += count;
	for (char *end; (end = memchr(buffer, '\n', used));) {
		*end++ = 0;
		obey(buffer);
		memmove(buffer, end, used -= end - buffer);
	}
}

static void report(long number, const struct rdma_cm_event *event)
{
	const char *data = event->param.conn.private_data;
	printf("%ld %s", number, rdma_event_str(event->event) + strlen("RDMA_CM_EVENT_"));
	if (event->status)
		printf(" %d", event->status);
	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST && data && *data)
		printf(" \"%.*s\"", event->param.conn.private_data_len, data);
	putchar('\n');
}

static void take_event(void)
{
	struct rdma_cm_event *event;
	CHECK(rdma_get_cm_event(channel, &event));
	long number = (long)event->id->context;
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
		number = atol(event->param.conn.private_data);
		CHECK(number < 0 || number >= NUMBERS);
		event->id->context = (void *)number;
		/* A second request with one number is reported, and then left undecided. */
		if (!ids[number])
			ids[number] = event->id;
	}
	if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED)
		CHECK(rdma_resolve_route(event->id, 60000));
	else if (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED)
		send_request(number);
	else
		report(number, event);
	rdma_ack_cm_event(event);
}

int main(int argc, char **argv)
{
	if (argc != 2 || inet_pton(AF_INET, argv[1], &peer.sin_addr) != 1) {
		fputs("usage: cm-puppet IPV4_ADDRESS\n", stderr);
		return 2;
	}
	struct rdma_cm_id *listener;
	struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = peer.sin_port = htons(PORT)};
	CHECK(setsockopt(1, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
	CHECK(!(channel = rdma_create_event_channel()));
	CHECK(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	CHECK(rdma_bind_addr(listener, (struct sockaddr *)&any));
	CHECK(rdma_listen(listener, 1024));
	puts("listening");
	for (;;) {
		struct pollfd sources[] = {{channel->fd, POLLIN}, {0, POLLIN}};
		CHECK(fflush(stdout) || poll(sources, 2, -1) < 0);
		if (sources[0].revents)
			take_event();
		else
			read_calls();
	}
}
