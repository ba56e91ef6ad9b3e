/* Connections whose queue pairs are the program's, and each way to refuse one. */
#include "walk.h"

void own_queue_pairs(void)
{
	struct ibv_ece ece = {.vendor_id = 0x15b3, .options = 5};
	Id *server = listener(RDMA_PS_TCP, "::", 7020), *a = fresh(near, RDMA_PS_TCP), *b;
	MUST(OPTION(a, TOS, uint8_t, 32) || OPTION(a, ACK_TIMEOUT, uint8_t, 14) ||
	     rdma_set_local_ece(routed(a, self, 7020), &ece));
	TRY("no vendor", rdma_set_local_ece(a, &(struct ibv_ece){0}));
	show_attributes("before", a, IBV_QPS_INIT);
	MUST(rdma_connect(a, PARAM(filler, 6, 2, 3, 1, 9, 5, 1, next_qpn++)));
	show("request", b = event("request", far));
	SAY("inherited", "%d %d", b->context == filler, b->channel == far);
	show_attributes("asking", a, IBV_QPS_INIT);
	show_attributes("asking", a, IBV_QPS_RTR);
	for (int state = IBV_QPS_RESET; state <= IBV_QPS_SQD; state++)
		show_attributes("listener's", b, state);
	MUST(rdma_get_remote_ece(b, &ece));
	SAY("requester's ECE", "%x %d", ece.vendor_id, ece.options);
	MUST(rdma_set_local_ece(b, &(struct ibv_ece){0x15b3, 4}) ||
	     rdma_accept(b, PARAM(filler, 196, 255, 1, 0, 0, 4, 0, next_qpn++)));
	event("reply", near);
	MUST(rdma_get_remote_ece(a, &ece));
	SAY("listener's ECE", "%x %d", ece.vendor_id, ece.options);
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		show_attributes("requester's", a, state);
	TRY("notify", rdma_notify(b, IBV_EVENT_COMM_EST));
	event("notified", far);
	TRY("notify again", rdma_notify(b, IBV_EVENT_COMM_EST));
	TRY("establish", rdma_establish(a));
	TRY("establish again", rdma_establish(a));
	TRY("disconnect", rdma_disconnect(b));
	event("told", near);
	show_attributes("closed", a, IBV_QPS_RTS);
	SAY("the DREP waits for the program", "%d", !is_readable(far, 1200));
	SAY("so does timewait", "%d", !is_readable(near, 600));
	TRY("confirm", rdma_disconnect(a));
	event("confirmed", far);
	event("timewait", far);
	event("timewait", near);
	TRY("disconnect again", rdma_disconnect(a));
	DROP(a, b);

	a = dialled(RDMA_PS_TCP, self6, 7020);
	show("IPv6", b = event(NULL, far));
	MUST(rdma_accept(b, PARAM(.responder_resources = 4, .initiator_depth = 4, .qp_num = next_qpn++)));
	event("more depth than was asked for", near);
	MUST(rdma_establish(a) || !event("established", far));
	DROP(server, a);
	event("destroyed", far);
	DROP(b);
}

void refusals(void)
{
	Id *server = listener(RDMA_PS_TCP, self, 7030), *a = dialled(RDMA_PS_TCP, self, 7030),
	   *b = event(NULL, far), *many[4];
	TRY("too much data", rdma_reject(b, filler, 149));
	TRY("reject", rdma_reject(b, filler, 148));
	event("rejected", near);
	TRY("accept afterwards", rdma_accept(b, PARAM()));
	DROP(a, b);
	a = dialled(RDMA_PS_TCP, self, 7030);
	MUST(rdma_reject_ece(b = event(NULL, far), NULL, 0) || !event("ECE", near));
	DROP(a, b);
	a = dialled(RDMA_PS_TCP, self, 7030);
	DROP(event(NULL, far));
	event("request destroyed", near);
	DROP(a);
	a = dialled(RDMA_PS_TCP, self, 7030);
	b = event(NULL, far);
	TRY("too much in a reply", rdma_accept(b, PARAM(filler, 197, .qp_num = next_qpn++)));
	event("accept failed", near);
	DROP(a, b);
	a = dialled(RDMA_PS_TCP, self, 7030);
	MUST(rdma_accept(b = event(NULL, far), PARAM(.qp_num = next_qpn++)) ||
	     rdma_reject(event(NULL, near), filler, 6));
	event("reply rejected", far);
	DROP(a, b);
	a = dialled(RDMA_PS_TCP, self, 7030);
	MUST(rdma_accept(b = event(NULL, far), PARAM(.qp_num = next_qpn++)) || !event(NULL, near));
	DROP(b);
	event("listener gave up", near);
	DROP(a);
	a = dialled(RDMA_PS_TCP, self, 7030);
	MUST(rdma_accept(b = event(NULL, far), PARAM(.qp_num = next_qpn++)) || !event(NULL, near));
	TRY("too much data after an accept", rdma_reject(b, filler, 149));
	TRY("reject after an accept", rdma_reject(b, filler, 6));
	event("accept taken back", near);
	DROP(a, b);
	a = dialled(RDMA_PS_TCP, self, 7030);
	b = event(NULL, far);
	DROP(a);
	SAY("requester gave up", "%d", is_readable(far, 500));
	TRY("accept too late", rdma_accept(b, PARAM(.qp_num = next_qpn++)));
	DROP(b);
	a = dialled(RDMA_PS_TCP, self6, 7030);
	event("other address", near);
	DROP(a);
	/* The backlog of 2 counts only requests that have not been taken. */
	Id *taken[4];
	for (int i = 0; i < 4; i++) {
		many[i] = dialled(RDMA_PS_TCP, self, 7030);
		taken[i] = event(NULL, far);
	}
	for (int i = 0; i < 4; i++)
		DROP(many[i], taken[i]);
	a = dialled(RDMA_PS_TCP, self, 7030);
	is_readable(far, PATIENCE_MS);
	DROP(server);
	event("listener destroyed", near);
	DROP(a);
}
