/* Counts the requests that a listener sees, through the librdmacm API and without queue pairs.
 *   requests accept|reject|dither PORT | requests ask IPV4 PORT COUNT WINDOW
 * A listener prints its count on SIGTERM. `dither` rejects, but takes 50 ms over every 20th.
 * `ask` closes each connection as soon as it is established. */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(call) do { if (call) { perror(#call); exit(1); } } while (0)

/* Made up, and apart from each other and from the real ones. */
enum { LISTENER_QPNS = 0x100000, REQUESTER_QPNS = 0x800000, CONSUMER_REJECT = 28 };

static struct rdma_event_channel *channel;
static volatile sig_atomic_t seen;

static struct rdma_cm_event next_event(void)
{
	struct rdma_cm_event *event, copy;
	CHECK(rdma_get_cm_event(channel, &event));
	copy = *event;
	rdma_ack_cm_event(event);
	return copy;
}

/* Nothing else in a listener uses stdio unless it is failing. */
static void report(int signal)
{
	dprintf(STDOUT_FILENO, "seen %d\n", seen);
	_exit(0);
}

static void serve(const char *mode, struct sockaddr_in *address)
{
	struct rdma_cm_id *listener;
	struct rdma_conn_param param = {.qp_num = LISTENER_QPNS};
	signal(SIGTERM, report);
	CHECK(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
	CHECK(rdma_bind_addr(listener, (struct sockaddr *)address));
	CHECK(rdma_listen(listener, 1024));
	for (;;) {
		struct rdma_cm_event event = next_event();
		if (event.event == RDMA_CM_EVENT_ESTABLISHED)
			continue;
		if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			seen++;
			param.qp_num++;
			if (!strcmp(mode, "dither") && seen % 20 == 0)
				usleep(50000);
			if (strcmp(mode, "accept"))
				rdma_reject(event.id, NULL, 0);
			else if (!rdma_accept(event.id, &param))
				continue;
		} else if (event.event == RDMA_CM_EVENT_DISCONNECTED) {
			rdma_disconnect(event.id);
		}
		rdma_destroy_id(event.id);
	}
}

static void ask(struct sockaddr_in *address, int count, int window)
{
	struct rdma_conn_param param = {.qp_num = REQUESTER_QPNS, .retry_count = 7};
	for (int begun = 0, done = 0; done < count;) {
		for (struct rdma_cm_id *id; begun < count && begun - done < window; begun++) {
			CHECK(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
			CHECK(rdma_resolve_addr(id, NULL, (struct sockaddr *)address, 2000));
		}
		struct rdma_cm_event event = next_event();
		if (event.event == RDMA_CM_EVENT_ADDR_RESOLVED) {
			CHECK(rdma_resolve_route(event.id, 2000));
		} else if (event.event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
			param.qp_num++;
			CHECK(rdma_connect(event.id, &param));
		} else if (event.event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
			CHECK(rdma_establish(event.id));
			CHECK(rdma_disconnect(event.id));
		} else if (event.event == RDMA_CM_EVENT_DISCONNECTED ||
			   (event.event == RDMA_CM_EVENT_REJECTED && event.status == CONSUMER_REJECT)) {
			rdma_destroy_id(event.id);
			done++;
		} else {
			fprintf(stderr, "unexpected %s, status %d\n", rdma_event_str(event.event), event.status);
			exit(1);
		}
	}
	printf("made %d\n", count);
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = {.sin_family = AF_INET};
	int listens = argc == 3 &&
		      (!strcmp(argv[1], "accept") || !strcmp(argv[1], "reject") || !strcmp(argv[1], "dither"));
	int asks = argc == 6 && !strcmp(argv[1], "ask") && inet_pton(AF_INET, argv[2], &address.sin_addr) &&
		   atoi(argv[4]) > 0 && atoi(argv[5]) > 0;
	int port = listens || asks ? atoi(argv[listens ? 2 : 3]) : 0;
	if (port < 1 || port > 65535) {
		fputs("usage: requests accept|reject|dither PORT | requests ask IPV4 PORT COUNT WINDOW\n", stderr);
		return 2;
	}
	address.sin_port = htons(port);
	CHECK(!(channel = rdma_create_event_channel()));
	if (listens)
		serve(argv[1], &address);
	else
		ask(&address, atoi(argv[4]), atoi(argv[5]));
}
