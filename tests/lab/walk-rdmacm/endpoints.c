/* Synchronous endpoints, the library's queue pairs, lookups and multicast. */
#include "walk.h"

static void show_qp(const char *what, Id *id)
{
	struct ibv_qp_attr a;
	MUST(ibv_query_qp(id->qp, &a, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_TIMEOUT,
			  &(struct ibv_qp_init_attr){0}));
	SAY(what, "state %d access %x serves %d issues %d retries %d %d timeout %d, cqs %d %d, srq %d",
	    a.qp_state, a.qp_access_flags, a.max_dest_rd_atomic, a.max_rd_atomic, a.retry_cnt, a.rnr_retry,
	    a.timeout, id->send_cq && id->send_cq->cq_context == id, !!id->recv_cq_channel, !!id->qp->srq);
}

static void *serve_one(void *server)
{
	Id *id;
	struct ibv_wc wc;
	static char inbox[8];
	MUST(rdma_get_request(server, &id));
	describe("request", id->event);
	struct ibv_mr *mr = rdma_reg_msgs(id, inbox, sizeof inbox);
	MUST(rdma_post_recv(id, NULL, inbox, sizeof inbox, mr) || rdma_accept(id, NULL) ||
	     rdma_get_recv_comp(id, &wc) != 1 || rdma_dereg_mr(mr));
	SAY("received", "%d '%s'", wc.status, inbox);
	return id;
}

void endpoints(void)
{
	struct rdma_addrinfo *here, *there, hints = {.ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP};
	Id *server, *a, *b;
	pthread_t thread;
	struct ibv_wc wc;
	TRY("nothing", rdma_getaddrinfo(NULL, NULL, NULL, &here));
	TRY("bad name", rdma_getaddrinfo("no such", "1", &(struct rdma_addrinfo){RAI_NUMERICHOST}, &here));
	struct rdma_addrinfo cases[] = {hints,
					{.ai_qp_type = IBV_QPT_UD},
					{.ai_port_space = RDMA_PS_UDP},
					{RAI_NOROUTE, .ai_src_len = 16, .ai_src_addr = at(self, 1)}};
	for (int i = 0; i < 10; i++) {
		int failed = rdma_getaddrinfo(i % 2 ? self : NULL, i == 6 ? NULL : "7040",
					      i < 8 ? &cases[i / 2] : NULL, &here);
		MUST(failed);
		SAY("addrinfo", "flags %d family %d type %d space %x from %d %s to %d %s, more %d",
		    here->ai_flags, here->ai_family, here->ai_qp_type, here->ai_port_space, here->ai_src_len,
		    ip_of(here->ai_src_addr), here->ai_dst_len, ip_of(here->ai_dst_addr),
		    here->ai_next || here->ai_route || here->ai_connect);
		rdma_freeaddrinfo(here);
	}
	MUST(rdma_getaddrinfo(self, "7040", &hints, &here) || rdma_getaddrinfo(self, "7040", NULL, &there));
	MUST(rdma_create_ep(&a, there, NULL, QP(0)));
	show("made", a);
	show_qp("made", a);
	describe("made", a->event);
	TRY("second queue pair", rdma_create_qp(a, NULL, QP(IBV_QPT_RC)));
	TRY("ECE with a queue pair", rdma_get_remote_ece(a, &(struct ibv_ece){0}));
	TRY("refused", rdma_connect(a, NULL));
	show_qp("refused", a);
	DROP(a);

	MUST(rdma_create_ep(&server, here, NULL, QP(0)) || rdma_listen(server, 0) ||
	     rdma_create_ep(&a, there, NULL, NULL));
	TRY("taken", rdma_create_ep(&b, here, NULL, NULL));
	TRY("synchronous already", rdma_migrate_id(a, NULL));
	TRY("SRQ of no type", rdma_create_srq_ex(a, &(struct ibv_srq_init_attr_ex){0}));
	MUST(rdma_create_srq(a, NULL, &(struct ibv_srq_init_attr){.attr = {4, 1}}));
	MUST(rdma_create_qp_ex(a, &(struct ibv_qp_init_attr_ex){
					  .cap = {4, 4, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1}));
	struct ibv_mr *mr = rdma_reg_msgs(a, filler, 6);
	pthread_create(&thread, NULL, serve_one, server);
	MUST(rdma_connect(a, NULL) || rdma_post_send(a, NULL, filler, 6, mr, 0) ||
	     rdma_get_send_comp(a, &wc) != 1 || rdma_dereg_mr(mr));
	pthread_join(thread, (void **)&b);
	describe("requester", a->event);
	describe("listener", b->event);
	show_qp("requester", a);
	show_qp("listener", b);
	TRY("asynchronous", rdma_migrate_id(a, near));
	TRY("no request without waiting", rdma_get_request(a, &(Id *){0}));
	MUST(rdma_disconnect(a));
	TRY("disconnect", rdma_disconnect(b));
	describe("disconnect", b->event);
	event("disconnect", near);
	show_qp("stopped", a);
	DROP(a, b, server);
	rdma_freeaddrinfo(here);
	rdma_freeaddrinfo(there);
}

void datagrams(void)
{
	Id *server = listener(RDMA_PS_UDP, self, 7050), *a = routed(fresh(near, RDMA_PS_UDP), self, 7050), *b;
	show_attributes("attributes", a, IBV_QPS_INIT);
	TRY("too much data", rdma_connect(a, PARAM(filler, 181)));
	MUST(rdma_connect(a, PARAM(filler, 180)));
	show("request", b = event("request", far));
	TRY("accept", rdma_accept(b, PARAM(filler, 136, .qp_num = 0x1234)));
	event("found", near);
	DROP(a, b);
	a = dialled(RDMA_PS_UDP, self, 7050);
	TRY("reject", rdma_reject(b = event(NULL, far), filler, 6));
	event("rejected", near);
	DROP(a, b);
	a = dialled(RDMA_PS_UDP, self, 7051);
	event("no listener", near);
	DROP(a, server);
	a = fresh(near, RDMA_PS_UDP);
	b = fresh(near, RDMA_PS_TCP);

	struct sockaddr group = *at("239.1.2.3", 0);
	TRY("join unbound", rdma_join_multicast(a, &group, NULL));
	MUST(rdma_bind_addr(b, at(self, 0)) || rdma_resolve_addr(a, at(self, 0), &group, 1000));
	show("group", event("group", near));
	TRY("join on TCP", rdma_join_multicast(b, &group, NULL));
	TRY("join nothing", rdma_join_multicast(a, at("0.0.0.0", 0), NULL));
	TRY("join mask", rdma_join_multicast_ex(a, &(struct rdma_cm_join_mc_attr_ex){4}, NULL));
	TRY("join flags", rdma_join_multicast_ex(a, &(struct rdma_cm_join_mc_attr_ex){3, 2, &group}, NULL));
	MUST(rdma_create_qp(a, NULL, QP(IBV_QPT_UD)));
	for (int send_only = 0; send_only < 2; send_only++) {
		MUST(rdma_join_multicast_ex(a, &(struct rdma_cm_join_mc_attr_ex){3, send_only, &group},
					    filler) ||
		     !event("joined", near));
		TRY("leave", rdma_leave_multicast(a, &group));
	}
	TRY("leave again", rdma_leave_multicast(a, &group));
	TRY("join IPv6", rdma_join_multicast(a, at("ff0e::123", 0), NULL));
	DROP(a, b);
}
