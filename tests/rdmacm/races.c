/* Has one thread destroy an ID as soon as it gets an event, while the call that raised the event is
 * still under way in another. Then has threads open and close the library's last object by turns.
 *   races ROUNDS */
#include "common.h"

#include <semaphore.h>

enum { THREADS = 4 };
static struct rdma_event_channel *channel;
static sem_t destroyed;
static int rounds;
static _Atomic uint32_t next_qpn = 0x500000;

static struct rdma_cm_id *take(struct rdma_event_channel *from, int expected)
{
	struct rdma_cm_event *event;
	CHECK(!rdma_get_cm_event(from, &event) && (expected < 0 || (int)event->event == expected));
	struct rdma_cm_id *id = event->id;
	rdma_ack_cm_event(event);
	return id;
}

static void *destroy_at_once(void *unused)
{
	for (;;) {
		struct rdma_cm_id *id = take(channel, -1);
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
		CHECK(!rdma_destroy_id(id) && !sem_post(&destroyed));
		pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
	}
}

/* An ID on `own` that has come this many steps towards a connection. */
static struct rdma_cm_id *after(int steps, struct rdma_event_channel *own, int port)
{
	struct rdma_cm_id *id;
	CHECK(!rdma_create_id(own, &id, NULL, RDMA_PS_TCP));
	if (steps > 0)
		CHECK(!rdma_resolve_addr(id, NULL, OWN(port), 2000) && take(own, RDMA_CM_EVENT_ADDR_RESOLVED));
	if (steps > 1)
		CHECK(!rdma_resolve_route(id, 2000) && take(own, RDMA_CM_EVENT_ROUTE_RESOLVED));
	if (steps > 2)
		CHECK(!rdma_connect(id, OFFER(next_qpn++)));
	return id;
}

static struct rdma_cm_id *given_away(struct rdma_cm_id *id)
{
	CHECK(!rdma_migrate_id(id, channel));
	return id;
}

static void race_each_call(struct rdma_event_channel *own)
{
	struct rdma_cm_id *id = after(0, own, 0), *peer;
	CHECK(!rdma_write_cm_event(id, USER, 0, 0) && !rdma_migrate_id(id, channel) && !sem_wait(&destroyed));
	CHECK(!rdma_write_cm_event(after(0, channel, 0), USER, 0, 0) && !sem_wait(&destroyed));
	CHECK(!rdma_resolve_addrinfo(after(0, channel, 0), "192.0.2.1", "7", NULL) && !sem_wait(&destroyed));
	CHECK(!rdma_resolve_addr(after(0, channel, 0), NULL, OWN(7), 2000) && !sem_wait(&destroyed));
	CHECK(!rdma_resolve_route(given_away(after(1, own, 7)), 2000) && !sem_wait(&destroyed));
	CHECK(!rdma_connect(given_away(after(2, own, 7)), OFFER(next_qpn++)) && !sem_wait(&destroyed));

	id = after(3, own, 7101);
	peer = given_away(take(own, RDMA_CM_EVENT_CONNECT_REQUEST));
	CHECK(!rdma_accept(peer, OFFER(next_qpn++)) && take(own, RDMA_CM_EVENT_CONNECT_RESPONSE));
	CHECK(!rdma_notify(peer, IBV_EVENT_COMM_EST) && !sem_wait(&destroyed) && !rdma_destroy_id(id));

	id = after(3, own, 7101);
	peer = take(own, RDMA_CM_EVENT_CONNECT_REQUEST);
	CHECK(!rdma_accept(peer, OFFER(next_qpn++)) && take(own, RDMA_CM_EVENT_CONNECT_RESPONSE));
	CHECK(!rdma_establish(id) && take(own, RDMA_CM_EVENT_ESTABLISHED) && !rdma_disconnect(given_away(id)));
	CHECK(!rdma_destroy_id(peer) && !sem_wait(&destroyed));
}

static void *open_and_close(void *port)
{
	for (int round = 0; round < rounds / 4; round++) {
		struct rdma_cm_id *id;
		CHECK(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) && !rdma_bind_addr(id, OWN((long)port)));
		CHECK(!rdma_destroy_id(id));
		usleep(round % 8 * 500);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[THREADS];
	struct rdma_event_channel *own = rdma_create_event_channel();
	CHECK(argc == 2 && own && (channel = rdma_create_event_channel()) && !sem_init(&destroyed, 0, 0));
	rounds = atoi(argv[1]);
	struct rdma_cm_id *listener = after(0, own, 0);
	CHECK(!rdma_bind_addr(listener, OWN(7101)) && !rdma_listen(listener, 0));
	CHECK(!pthread_create(&threads[0], NULL, destroy_at_once, NULL));
	for (int round = 0; round < rounds; round++)
		race_each_call(own);
	CHECK(!pthread_cancel(threads[0]) && !pthread_join(threads[0], NULL) && !rdma_destroy_id(listener));
	rdma_destroy_event_channel(own);
	rdma_destroy_event_channel(channel);

	for (long i = 0; i < THREADS; i++)
		CHECK(!pthread_create(&threads[i], NULL, open_and_close, (void *)(7110 + i)));
	for (int i = 0; i < THREADS; i++)
		CHECK(!pthread_join(threads[i], NULL));
}
