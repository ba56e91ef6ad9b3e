/* What the programs share that run on `madstack daemon --sim`, whose host has 192.0.2.1. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(holds) \
	do { \
		if (!(holds)) { \
			fprintf(stderr, "line %d: %s does not hold (%m)\n", __LINE__, #holds); \
			exit(1); \
		} \
	} while (0)
#define OWN(port) ((struct sockaddr *)&(struct sockaddr_in){AF_INET, htons(port), {htonl(0xc0000201)}})
#define OFFER(qpn) (&(struct rdma_conn_param){.qp_num = qpn})

/* From rdma-core 60, which is newer than Debian 12's headers. */
enum { ADDRINFO_RESOLVED = 16, ADDRINFO_ERROR, USER, BY_SA = 0x10, BY_DNS = 0x20 };
int rdma_write_cm_event(struct rdma_cm_id *id, int event, int status, uint64_t arg);
int rdma_query_addrinfo(struct rdma_cm_id *id, struct rdma_addrinfo **info);
int rdma_resolve_addrinfo(struct rdma_cm_id *id, const char *node, const char *service,
			  const struct rdma_addrinfo *hints);
