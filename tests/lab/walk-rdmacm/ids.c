/* Channels, binding and resolving. */
#include "walk.h"

static void ignore(int signal)
{
}
static void *wait_for_ever(void *channel)
{
	return (void *)(long)rdma_get_cm_event(channel, &(struct rdma_cm_event *){0});
}
static void *destroy(void *id)
{
	return (void *)(long)rdma_destroy_id(id);
}

void channels(void)
{
	struct rdma_cm_event *e;
	struct epoll_event ready = {EPOLLIN | EPOLLET};
	pthread_t thread;
	void *result;
	int count, epoll = epoll_create1(0);
	struct ibv_context **devices = rdma_get_devices(&count);
	SAY("devices", "%d %s, end %d", count, ibv_get_device_name(devices[0]->device), !devices[count]);
	for (int kind = 0; kind <= RDMA_CM_EVENT_TIMEWAIT_EXIT; kind++)
		SAY("name", "%s", rdma_event_str(kind));
	SAY("name", "%s", rdma_event_str(99));
	TRY("bad port space", rdma_create_id(near, &(Id *){0}, NULL, 7));
	TRY("null event", rdma_get_cm_event(near, NULL));
	TRY("null ack", rdma_ack_cm_event(NULL));
	SAY("flags", "%d %d", fcntl(near->fd, F_GETFD), fcntl(near->fd, F_GETFL) & O_NONBLOCK);

	sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
	ualarm(100000, 100000);
	TRY("interrupted", rdma_get_cm_event(near, &e));
	ualarm(0, 0);
	pthread_create(&thread, NULL, wait_for_ever, near);
	usleep(100000);
	pthread_cancel(thread);
	pthread_join(thread, &result);
	SAY("cancelled", "%d", result == PTHREAD_CANCELED);

	fcntl(near->fd, F_SETFL, O_NONBLOCK);
	epoll_ctl(epoll, EPOLL_CTL_ADD, near->fd, &ready);
	TRY("empty", rdma_get_cm_event(near, &e));
	Id *id = fresh(near, RDMA_PS_TCP), *other = fresh(near, RDMA_PS_TCP);
	MUST(rdma_resolve_addr(id, NULL, at(self, 7000), PATIENCE_MS));
	TRY("epoll", epoll_wait(epoll, &ready, 1, PATIENCE_MS));
	Id *later = fresh(near, RDMA_PS_TCP);
	MUST(rdma_resolve_addr(later, NULL, at(self, 7000), PATIENCE_MS));
	TRY("an edge behind an unread event", epoll_wait(epoll, &ready, 1, PATIENCE_MS));
	DROP(later);
	TRY("migrate", rdma_migrate_id(id, far));
	SAY("event moved", "%d %d %d", is_readable(near, 0), is_readable(far, 0), id->channel == far);
	MUST(rdma_get_cm_event(far, &e));
	SAY("same device", "%d, context %d, readable %d", id->verbs == devices[0], id->context == filler,
	    is_readable(far, 0));
	pthread_create(&thread, NULL, destroy, id);
	usleep(200000);
	SAY("destroy waits for the ack", "%d", pthread_tryjoin_np(thread, NULL) == EBUSY);
	rdma_ack_cm_event(e);
	pthread_join(thread, NULL);
	MUST(rdma_resolve_addr(other, NULL, at(self, 7000), PATIENCE_MS) || !is_readable(near, PATIENCE_MS));
	DROP(other);
	SAY("destroy withdraws events", "%d", !is_readable(near, 0));
	fcntl(near->fd, F_SETFL, 0);
	close(epoll);
	rdma_free_devices(devices);
}

void binding(void)
{
	Id *a = fresh(near, RDMA_PS_TCP), *b = fresh(near, RDMA_PS_TCP), *c = fresh(near, RDMA_PS_TCP),
	   *u = fresh(near, RDMA_PS_UDP);
	show("new", a);
	show_attributes("attributes with no device", a, IBV_QPS_INIT);
	TRY("disconnect", rdma_disconnect(a));
	TRY("notify", rdma_notify(a, IBV_EVENT_COMM_EST));
	TRY("reject", rdma_reject(a, NULL, 0));
	TRY("establish", rdma_establish(a));
	TRY("null", rdma_bind_addr(a, NULL));
	TRY("family", rdma_bind_addr(a, &(struct sockaddr){AF_UNIX}));
	TRY("foreign", rdma_bind_addr(a, at(absent, 0)));
	TRY("no scope", rdma_bind_addr(a, at("fe80::1", 0)));
	TRY("own", rdma_bind_addr(a, at(self, 7001)));
	show("own", a);
	TRY("twice", rdma_bind_addr(a, at(self, 7002)));
	TRY("taken", rdma_bind_addr(b, at(self, 7001)));
	TRY("any over taken", rdma_bind_addr(b, at("0.0.0.0", 7001)));
	TRY("other address", rdma_bind_addr(b, at(self6, 7001)));
	TRY("other space", rdma_bind_addr(u, at("127.0.0.1", 7001)));
	show("loopback", u);
	TRY("listen unbound", rdma_listen(c, 0));
	show("listen unbound", c);
	TRY("listen twice", rdma_listen(c, 0));
	TRY("option size", OPTION(a, TOS, int, 0));
	TRY("option name", rdma_set_option(a, RDMA_OPTION_ID, 99, filler, 4));
	TRY("option level", rdma_set_option(a, 99, 0, filler, 4));
	TRY("path size", rdma_set_option(a, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, filler, 4));
	TRY("late reuse", OPTION(c, REUSEADDR, int, 1));
	TRY("late family", OPTION(c, AFONLY, int, 1));
	TRY("datagram timeout", OPTION(u, ACK_TIMEOUT, uint8_t, 14));
	DROP(a, b, c, u);

	a = fresh(far, RDMA_PS_TCP);
	b = fresh(far, RDMA_PS_TCP);
	MUST(OPTION(a, REUSEADDR, int, 1) || OPTION(b, REUSEADDR, int, 1) ||
	     rdma_bind_addr(a, at(self, 7001)));
	TRY("reuse", rdma_bind_addr(b, at(self, 7001)));
	if (!fork()) {
		c = fresh(NULL, RDMA_PS_TCP);
		TRY("another process, with no reuse", rdma_bind_addr(c, at(self, 7001)));
		TRY("another process", OPTION(c, REUSEADDR, int, 1) ?: rdma_bind_addr(c, at(self, 7001)));
		DROP(c);
		_exit(0);
	}
	wait(NULL);
	TRY("listen while shared", rdma_listen(a, 0));
	DROP(b);
	TRY("listen alone", rdma_listen(a, 0));
	b = fresh(far, RDMA_PS_TCP);
	TRY("reuse of a listener's", OPTION(b, REUSEADDR, int, 1) ?: rdma_bind_addr(b, at(self, 7001)));
	MUST(OPTION(b, AFONLY, int, 1) || rdma_bind_addr(b, at("::", 7003)) || rdma_listen(b, 0));
	c = dialled(RDMA_PS_TCP, self, 7003);
	event("IPv4 to IPv6 only", near);
	u = fresh(far, RDMA_PS_TCP);
	TRY("IPv4 beside IPv6 only", rdma_bind_addr(u, at("0.0.0.0", 7003)));
	DROP(a, b, c, u);

	a = fresh(near, RDMA_PS_IB);
	TRY("AF_IB", rdma_bind_addr(a, (struct sockaddr *)&(struct sockaddr_ib){
					       AF_IB, .sib_sid = htobe64(RDMA_IB_PS_IB),
					       .sib_sid_mask = htobe64(RDMA_IB_IP_PS_MASK)}));
	DROP(a);
	int socket;
	TRY("rsocket", (socket = rsocket(AF_INET, SOCK_STREAM, 0)) < 0 ? socket : rclose(socket));
}

void resolving(void)
{
	Id *id = fresh(near, RDMA_PS_TCP), *other = fresh(near, RDMA_PS_TCP);
	TRY("null", rdma_resolve_addr(id, NULL, NULL, 1000));
	MUST(rdma_bind_addr(other, at(self6, 0)));
	TRY("mixed", rdma_resolve_addr(other, NULL, at(self, 7000), 1000));
	TRY("route too early", rdma_resolve_route(other, 1000));
	TRY("no route", rdma_resolve_addr(id, NULL, at("198.51.100.1", 7000), 1000));
	MUST(rdma_resolve_addr(id, NULL, at(absent, 7000), 600));
	event("absent", near);
	DROP(id);
	id = fresh(near, RDMA_PS_TCP);
	MUST(rdma_resolve_addr(id, at(self, 7010), at(self, 7000), PATIENCE_MS));
	show("address", event("address", near));
	TRY("again", rdma_resolve_addr(id, NULL, at(self, 7000), 1000));
	TRY("connect too early", rdma_connect(id, PARAM()));
	MUST(OPTION(id, TOS, uint8_t, 32) || OPTION(id, ACK_TIMEOUT, uint8_t, 14) ||
	     rdma_resolve_route(id, 1000));
	show("route", event("route", near));
	struct ibv_sa_path_rec *p = id->route.path_rec;
	SAY("path", "to %s class %d hops %d reversible %d pkey %x sl %d mtu %d %d life %d %d preference %d",
	    named(AF_INET6, &p->dgid), p->traffic_class, p->hop_limit, p->reversible, p->pkey, p->sl,
	    p->mtu_selector, p->mtu, p->packet_life_time_selector, p->packet_life_time, p->preference);
	TRY("route again", rdma_resolve_route(id, 1000));
	TRY("no parameters", rdma_connect(id, NULL));
	TRY("too deep", rdma_connect(id, PARAM(.initiator_depth = 200)));
	TRY("too much data", rdma_connect(id, PARAM(filler, 57)));
	TRY("disconnect", rdma_disconnect(id));
	TRY("connect", rdma_connect(id, PARAM(filler, 56, .qp_num = next_qpn++)));
	event("no listener", near);
	DROP(id, other);
}
