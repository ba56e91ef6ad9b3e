/* Service ID resolution (SIDR) on the kernel's CM, without queue pairs.
 *   sidr-peer serve PORT COUNT | sidr-peer ask ADDRESS PORT TEXT
 * The server refuses a lookup whose private data is "refuse", and answers any other.
 * Each end prints a line for each message that it gets. */
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call) do { if (call) { perror(#call); exit(1); } } while (0)

enum { SERVICE_QPN = 0x4321, RESOLVE_MS = 10000 };

static struct rdma_event_channel *channel;

static struct rdma_cm_event *next_event(void)
{
	struct rdma_cm_event *event;
	CHECK(rdma_get_cm_event(channel, &event));
	return event;
}

static struct rdma_cm_event *expect(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = next_event();
	if (event->event != type) {
		fprintf(stderr, "unexpected %s, status %d\n", rdma_event_str(event->event), event->status);
		exit(1);
	}
	return event;
}

static char *text_of(const struct rdma_cm_event *event)
{
	const struct rdma_ud_param *ud = &event->param.ud;
	return ud->private_data ? strndup(ud->private_data, ud->private_data_len) : strdup("");
}

static struct sockaddr *resolve(const char *address, const char *port)
{
	struct addrinfo *found, hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
	CHECK(getaddrinfo(address, port, &hints, &found));
	return found->ai_addr;
}

static void serve(struct rdma_cm_id *listener, const char *port, int count)
{
	struct rdma_conn_param answer = {.qp_num = SERVICE_QPN, .private_data = "here", .private_data_len = 4};
	int ipv6_only = 0;
	CHECK(rdma_set_option(listener, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &ipv6_only, sizeof ipv6_only));
	CHECK(rdma_bind_addr(listener, resolve("::", port)));
	CHECK(rdma_listen(listener, 16));
	while (count-- > 0) {
		struct rdma_cm_event *event = expect(RDMA_CM_EVENT_CONNECT_REQUEST);
		struct rdma_cm_id *id = event->id;
		char *text = text_of(event);
		printf("asked: %s\n", text);
		CHECK(strcmp(text, "refuse") ? rdma_accept(id, &answer) : rdma_reject(id, "sorry", 5));
		free(text);
		rdma_ack_cm_event(event);
		rdma_destroy_id(id);
	}
}

static void ask(struct rdma_cm_id *id, struct sockaddr *address, const char *text)
{
	struct rdma_conn_param question = {.private_data = text, .private_data_len = strlen(text)};
	CHECK(rdma_resolve_addr(id, NULL, address, RESOLVE_MS));
	rdma_ack_cm_event(expect(RDMA_CM_EVENT_ADDR_RESOLVED));
	CHECK(rdma_resolve_route(id, RESOLVE_MS));
	rdma_ack_cm_event(expect(RDMA_CM_EVENT_ROUTE_RESOLVED));
	CHECK(rdma_connect(id, &question));
	struct rdma_cm_event *event = next_event();
	if (event->event == RDMA_CM_EVENT_ESTABLISHED)
		printf("found qpn %#x qkey %#x: %s\n", event->param.ud.qp_num, event->param.ud.qkey, text_of(event));
	else
		printf("refused with status %d: %s\n", event->status, text_of(event));
}

int main(int argc, char **argv)
{
	struct rdma_cm_id *id;
	int is_server = argc == 4 && !strcmp(argv[1], "serve");
	if (!is_server && !(argc == 5 && !strcmp(argv[1], "ask"))) {
		fputs("usage: sidr-peer serve PORT COUNT | sidr-peer ask ADDRESS PORT TEXT\n", stderr);
		return 2;
	}
	CHECK(!(channel = rdma_create_event_channel()));
	CHECK(rdma_create_id(channel, &id, NULL, RDMA_PS_UDP));
	if (is_server)
		serve(id, argv[2], atoi(argv[3]));
	else
		ask(id, resolve(argv[2], argv[3]), argv[4]);
}
