/* What librdmacm has gained since version 44, which the lab has to compare with. */
#include "common.h"

static struct rdma_event_channel *channel;

static struct rdma_cm_event next(void)
{
	struct rdma_cm_event *event, copy;
	CHECK(poll(&(struct pollfd){channel->fd, POLLIN}, 1, 60000) && !rdma_get_cm_event(channel, &event));
	copy = *event;
	rdma_ack_cm_event(event);
	return copy;
}

static void user_events(struct rdma_cm_id *id)
{
	uint64_t arg;
	CHECK(rdma_write_cm_event(id, RDMA_CM_EVENT_ESTABLISHED, 0, 0) == -1 && errno == EINVAL);
	CHECK(!rdma_write_cm_event(id, USER, -7, 0x1122334455667788));
	struct rdma_cm_event event = next();
	memcpy(&arg, &event.param, sizeof arg);
	CHECK((int)event.event == USER && event.id == id && event.status == -7 && arg == 0x1122334455667788);
}

static void names(struct rdma_cm_id *id)
{
	struct rdma_addrinfo *info, hints = {RAI_NUMERICHOST | BY_DNS, .ai_port_space = RDMA_PS_TCP};
	CHECK(rdma_query_addrinfo(id, &info) == -1 && errno == ENOENT);
	CHECK(!rdma_resolve_addrinfo(id, "no such", "7", &hints));
	struct rdma_cm_event event = next();
	CHECK((int)event.event == ADDRINFO_ERROR && event.status == -ENOENT);

	CHECK(!rdma_resolve_addrinfo(id, "192.0.2.1", "7", &hints) && (int)next().event == ADDRINFO_RESOLVED);
	CHECK(rdma_resolve_addrinfo(id, "192.0.2.1", "8", &hints) == -1 && errno == EBUSY);
	CHECK(!rdma_query_addrinfo(id, &info) && !memcmp(info->ai_dst_addr, OWN(7), 8));
	rdma_freeaddrinfo(info);
	CHECK(rdma_query_addrinfo(id, &info) == -1 && errno == ENOENT);

	hints.ai_flags = BY_SA | BY_DNS;
	CHECK(rdma_resolve_addrinfo(id, NULL, "7", &hints) == -1 && errno == ENOTSUP);
	hints.ai_flags = BY_SA;
	CHECK(rdma_getaddrinfo(NULL, "7", &hints, &info) == -1 && errno == ENOSYS);

	/* A synchronous ID waits for its event, and frees a result that was never fetched. */
	CHECK(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) && !rdma_resolve_addrinfo(id, "192.0.2.1", "7", NULL));
	CHECK((int)id->event->event == ADDRINFO_RESOLVED && !rdma_destroy_id(id));
}

/* In version 44 the lookup's event stays unacknowledged, so that destroying the listener hangs. */
static void synchronous_lookup(void)
{
	struct rdma_cm_id *listener, *asker, *lookup;
	CHECK(!rdma_create_id(NULL, &listener, NULL, RDMA_PS_UDP) && !rdma_bind_addr(listener, OWN(7100)) &&
	      !rdma_listen(listener, 1) && !rdma_create_id(channel, &asker, NULL, RDMA_PS_UDP));
	CHECK(!rdma_resolve_addr(asker, NULL, OWN(7100), 2000) && !next().status &&
	      !rdma_resolve_route(asker, 2000) && !next().status && !rdma_connect(asker, OFFER(0)));
	CHECK(!rdma_get_request(listener, &lookup) && !rdma_accept(lookup, OFFER(9)) && !lookup->event);
	CHECK(next().param.ud.qp_num == 9);
	CHECK(!rdma_destroy_id(listener) && !rdma_destroy_id(lookup) && !rdma_destroy_id(asker));
}

int main(void)
{
	struct rdma_cm_id *id;
	CHECK((channel = rdma_create_event_channel()) && !rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	user_events(id);
	names(id);
	synchronous_lookup();
	CHECK(!rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
}
