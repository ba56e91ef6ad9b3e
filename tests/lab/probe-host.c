/* Prints what librdmacm makes of the host's addresses, its QoS and its changes. The output holds
 * nothing that differs between two correct CMs. Each argument is one step:
 *
 *   bind=ADDRESS               binds an ID
 *   listen=ADDRESS             binds one to port 7000, and listens
 *   route=ADDRESS[,TOS[,FROM]] resolves an address and a route
 *   connect=ADDRESS[,TOS[,FROM]]  the same, and asks for a connection to port 7000
 *   port=PORT                  binds one to that port
 *   uid=USER                   becomes that user
 *   netns=NAME                 moves this thread into a network namespace
 *   after=COMMAND              runs it, and prints the events that it brings to the IDs so far
 *   devices                    prints the devices
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_IDS = 256, RESOLVE_MS = 5000, FIRST_EVENT_MS = 5000, NEXT_EVENT_MS = 1000 };

static struct rdma_event_channel *channel;
static struct { struct rdma_cm_id *id; const char *step; uint32_t events; } ids[MAX_IDS];
static int id_count;

static struct sockaddr *address(const char *text, const char *port)
{
	struct addrinfo *found;
	if (getaddrinfo(text, port, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found))
		errx(2, "%s is no address", text);
	return found->ai_addr;
}

static struct rdma_cm_id *new_id(const char *step)
{
	if (id_count == MAX_IDS || rdma_create_id(channel, &ids[id_count].id, &ids[id_count].events, RDMA_PS_TCP))
		err(2, "rdma_create_id");
	ids[id_count].step = step;
	return ids[id_count++].id;
}

/* Whether a call succeeded, and its event is `wanted`. Otherwise it prints why not. */
static int brings(int status, enum rdma_cm_event_type wanted)
{
	struct rdma_cm_event *event;
	if (status || rdma_get_cm_event(channel, &event)) {
		printf(" %s", strerrorname_np(errno));
		return 0;
	}
	int is_wanted = event->event == wanted;
	if (!is_wanted)
		printf(" %s %d", rdma_event_str(event->event), event->status);
	rdma_ack_cm_event(event);
	return is_wanted;
}

static int resolve(struct rdma_cm_id *id, char *words)
{
	char *to = strsep(&words, ","), *tos = strsep(&words, ","), source[NI_MAXHOST];
	uint8_t value = tos ? atoi(tos) : 0;
	if (tos && *tos && rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &value, 1))
		err(2, "rdma_set_option");
	int status = rdma_resolve_addr(id, words ? address(words, "0") : NULL, address(to, "7000"), RESOLVE_MS);
	if (!brings(status, RDMA_CM_EVENT_ADDR_RESOLVED) ||
	    !brings(rdma_resolve_route(id, RESOLVE_MS), RDMA_CM_EVENT_ROUTE_RESOLVED))
		return 0;
	getnameinfo(rdma_get_local_addr(id), sizeof(struct sockaddr_in6), source, sizeof source, NULL, 0, NI_NUMERICHOST);
	printf(" from %s on %s, SL %d, class %d", source, ibv_get_device_name(id->verbs->device),
	       id->route.path_rec->sl, id->route.path_rec->traffic_class);
	return 1;
}

static void connect_to(struct rdma_cm_id *id)
{
	struct rdma_conn_param offer = {.qp_num = 0x500000 + id_count};
	if (brings(rdma_connect(id, &offer), RDMA_CM_EVENT_CONNECT_RESPONSE))
		printf(" %s", rdma_establish(id) ? strerrorname_np(errno) : "connected");
}

/* Prints each ID's kinds of event once, since Linux repeats some. */
static void after(const char *command)
{
	struct rdma_cm_event *event;
	struct pollfd readable = {.fd = channel->fd, .events = POLLIN};
	if (system(command))
		errx(2, "`%s` failed", command);
	for (int wait = FIRST_EVENT_MS; poll(&readable, 1, wait) == 1; wait = NEXT_EVENT_MS) {
		if (rdma_get_cm_event(channel, &event))
			err(2, "rdma_get_cm_event");
		*(uint32_t *)event->id->context |= 1u << event->event;
		rdma_ack_cm_event(event);
	}
	for (int at = 0; at < id_count; ids[at++].events = 0)
		for (int kind = 0; kind < 32; kind++)
			if (ids[at].events >> kind & 1)
				printf("\n  %s: %s", ids[at].step, rdma_event_str(kind));
}

static void take_step(const char *step)
{
	char *value = strdup(step), *name = strsep(&value, "="), path[256];
	printf("%s:", step);
	if (!strcmp(name, "bind") || !strcmp(name, "listen")) {
		struct rdma_cm_id *id = new_id(step);
		int listens = *name == 'l';
		int failed = rdma_bind_addr(id, address(value, listens ? "7000" : "0")) || (listens && rdma_listen(id, 1));
		printf(" %s", failed ? strerrorname_np(errno) : id->verbs ? ibv_get_device_name(id->verbs->device) : "any");
	} else if (!strcmp(name, "route") || !strcmp(name, "connect")) {
		struct rdma_cm_id *id = new_id(step);
		if (resolve(id, value) && *name == 'c')
			connect_to(id);
	} else if (!strcmp(name, "port")) {
		printf(" %s", rdma_bind_addr(new_id(step), address("0.0.0.0", value)) ? strerrorname_np(errno) : "bound");
	} else if (!strcmp(name, "uid")) {
		/* Linux refuses a channel to a process whose credentials have changed. */
		if (setuid(atoi(value)) || !(channel = rdma_create_event_channel()))
			err(2, "%s", step);
	} else if (!strcmp(name, "netns")) {
		snprintf(path, sizeof path, "/run/netns/%s", value);
		if (setns(open(path, O_RDONLY), CLONE_NEWNET))
			err(2, "%s", path);
	} else if (!strcmp(name, "after")) {
		after(value);
	} else if (!strcmp(name, "devices")) {
		for (struct ibv_context **each = rdma_get_devices(NULL); each && *each; each++)
			printf(" %s", ibv_get_device_name((*each)->device));
	} else {
		errx(2, "there is no step %s", name);
	}
	puts("");
}

int main(int argc, char **argv)
{
	if (!(channel = rdma_create_event_channel()))
		err(2, "rdma_create_event_channel");
	setlinebuf(stdout);
	for (int at = 1; at < argc; at++)
		take_step(argv[at]);
}
