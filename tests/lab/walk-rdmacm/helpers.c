/* Making IDs, and printing what they and their events hold. */
#include "walk.h"

const char *error_name(void)
{
	return strerrorname_np(errno) ?: "unnamed";
}

struct sockaddr *at(const char *ip, int port)
{
	static __thread struct sockaddr_in6 places[4];
	static __thread int turn;
	struct sockaddr_in6 *v6 = memset(&places[turn++ % 4], 0, sizeof *v6);
	v6->sin6_family = strchr(ip, ':') ? AF_INET6 : AF_INET;
	v6->sin6_port = htons(port);
	inet_pton(v6->sin6_family, ip,
		  strchr(ip, ':') ? (void *)&v6->sin6_addr : &((struct sockaddr_in *)v6)->sin_addr);
	return (struct sockaddr *)v6;
}

const char *named(int family, const void *ip)
{
	static char texts[4][64];
	static int turn;
	const char *text = inet_ntop(family, ip, texts[turn++ % 4], 64) ?: "none";
	return strstr(text, self) ? "self" : !strcmp(text, self6) ? "self6" : text;
}

const char *ip_of(struct sockaddr *a)
{
	return !a ? "null"
		  : named(a->sa_family, a->sa_family == AF_INET ? (void *)&((struct sockaddr_in *)a)->sin_addr
								: &((struct sockaddr_in6 *)a)->sin6_addr);
}

/* Linux picks ephemeral ports from 32768 on. */
int port_of(__be16 port)
{
	return ntohs(port) < 32768 ? ntohs(port) : -1;
}

void show(const char *what, Id *id)
{
	struct rdma_addr *a = &id->route.addr;
	SAY(what, "%s port %d to %s port %d, verbs %d pd %d port_num %d type %d paths %d sgid %s pkey %x",
	    ip_of(&a->src_addr), port_of(rdma_get_src_port(id)), ip_of(&a->dst_addr),
	    port_of(rdma_get_dst_port(id)), !!id->verbs, !!id->pd, id->port_num, id->qp_type,
	    id->route.num_paths, named(AF_INET6, &a->addr.ibaddr.sgid), a->addr.ibaddr.pkey);
}

void show_attributes(const char *what, Id *id, enum ibv_qp_state state)
{
	struct ibv_qp_attr a = {.qp_state = state};
	int mask;
	if (rdma_init_qp_attr(id, &a, &mask))
		SAY(what, "%s", error_name());
	else
		SAY(what,
		    "state %d mask %x access %x qkey %x mtu %d serves %d issues %d retries %d %d timeout %d rnr timer %d to %s class %d hops %d",
		    a.qp_state, mask, a.qp_access_flags, a.qkey, a.path_mtu, a.max_dest_rd_atomic,
		    a.max_rd_atomic, a.retry_cnt, a.rnr_retry, a.timeout, a.min_rnr_timer,
		    named(AF_INET6, &a.ah_attr.grh.dgid), a.ah_attr.grh.traffic_class,
		    a.ah_attr.grh.hop_limit);
}

int is_readable(Channel *channel, int ms)
{
	return poll(&(struct pollfd){channel->fd, POLLIN}, 1, ms);
}

void describe(const char *what, struct rdma_cm_event *e)
{
	struct rdma_conn_param *c = &e->param.conn;
	struct rdma_ud_param *u = &e->param.ud;
	printf("%s/%s: %s %d, listener %d, data %d '%.8s'", part, what, rdma_event_str(e->event), e->status,
	       !!e->listen_id, c->private_data_len, (const char *)c->private_data ?: "(null)");
	if (e->id->qp_type == IBV_QPT_UD)
		printf(", qpn %x qkey %x to %s global %d port %d hops %d\n", u->qp_num, u->qkey,
		       named(AF_INET6, &u->ah_attr.grh.dgid), u->ah_attr.is_global, u->ah_attr.port_num,
		       u->ah_attr.grh.hop_limit);
	else
		printf(", serve %d issue %d flow %d retries %d %d srq %d qpn %d\n", c->responder_resources,
		       c->initiator_depth, c->flow_control, c->retry_count, c->rnr_retry_count, c->srq,
		       !!c->qp_num);
}

Id *event(const char *what, Channel *channel)
{
	struct rdma_cm_event *e;
	MUST(!is_readable(channel, PATIENCE_MS) || rdma_get_cm_event(channel, &e));
	Id *id = e->id;
	if (what)
		describe(what, e);
	MUST((!what && e->status) || rdma_ack_cm_event(e));
	return id;
}

Id *fresh(Channel *channel, enum rdma_port_space space)
{
	Id *id;
	MUST(rdma_create_id(channel, &id, filler, space));
	return id;
}

Id *listener(enum rdma_port_space space, const char *ip, int port)
{
	Id *id = fresh(far, space);
	MUST(rdma_bind_addr(id, at(ip, port)) || rdma_listen(id, 2));
	return id;
}

Id *routed(Id *id, const char *ip, int port)
{
	MUST(rdma_resolve_addr(id, NULL, at(ip, port), PATIENCE_MS) || !event(NULL, id->channel));
	MUST(rdma_resolve_route(id, PATIENCE_MS) || !event(NULL, id->channel));
	return id;
}

Id *dialled(enum rdma_port_space space, const char *ip, int port)
{
	Id *id = routed(fresh(near, space), ip, port);
	MUST(rdma_connect(id, PARAM(.qp_num = next_qpn++)));
	return id;
}

void drop(Id **ids)
{
	while (*ids)
		rdma_destroy_ep(*ids++);
}
