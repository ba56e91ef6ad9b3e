/* Several threads at once, and a forked child. */
#include "walk.h"

enum { THREADS = 4, ROUNDS = 10 };

static void *connect_often(void *rounds)
{
	for (long round = 0; round < (long)rounds; round++) {
		Id *id = fresh(NULL, RDMA_PS_TCP);
		MUST(rdma_resolve_addr(id, NULL, at(self, 7060), PATIENCE_MS) ||
		     rdma_resolve_route(id, PATIENCE_MS));
		MUST(rdma_connect(id, PARAM(.qp_num = next_qpn++)) || rdma_establish(id) ||
		     rdma_disconnect(id) || rdma_destroy_id(id));
	}
	return NULL;
}

static void *serve_for_ever(void *closed)
{
	for (struct rdma_cm_event *e, copy;;) {
		MUST(rdma_get_cm_event(far, &e));
		pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
		copy = *e;
		rdma_ack_cm_event(e);
		if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST)
			MUST(rdma_accept(copy.id, PARAM(.qp_num = next_qpn++)));
		if (copy.event == RDMA_CM_EVENT_DISCONNECTED) {
			++*(_Atomic int *)closed;
			rdma_destroy_id(copy.id);
		}
		pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
	}
}

void threads_and_forks(void)
{
	pthread_t threads[THREADS], servers[2];
	_Atomic int closed = 0;
	int status;
	Id *server = fresh(far, RDMA_PS_TCP);
	MUST(rdma_bind_addr(server, at(self, 7060)) || rdma_listen(server, 0));
	for (int i = 0; i < 2; i++)
		pthread_create(&servers[i], NULL, serve_for_ever, &closed);
	if (!fork()) {
		TRY("the parent's channel", rdma_create_id(near, &(Id *){0}, NULL, RDMA_PS_TCP));
		TRY("the parent's ID", rdma_listen(server, 0));
		next_qpn += 0x1000;
		connect_often((void *)1);
		_exit(0);
	}
	wait(&status);
	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, connect_often, (void *)ROUNDS);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	for (int i = 0; i < 2; i++) {
		pthread_cancel(servers[i]);
		pthread_join(servers[i], NULL);
	}
	SAY("closed", "%d, child's status %d", closed, status);
	DROP(server);
}
