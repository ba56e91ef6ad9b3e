/* What the parts of the walk share. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <infiniband/ib.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <rdma/rsocket.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call) \
	do { \
		if (call) { \
			printf("line %d: %s: %m\n", __LINE__, #call); \
			exit(1); \
		} \
	} while (0)
#define SAY(what, format, ...) printf("%s/%s: " format "\n", part, what, ##__VA_ARGS__)
#define TRY(what, call) \
	do { \
		errno = 0; \
		long r = (call); \
		SAY(what, "%ld %s", r, r == -1 ? error_name() : ""); \
	} while (0)
#define OPTION(id, name, type, value) \
	rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_##name, &(type){value}, sizeof(type))
#define PARAM(...) (&(struct rdma_conn_param){__VA_ARGS__})
#define QP(type) (&(struct ibv_qp_init_attr){.cap = {4, 4, 1, 1}, .qp_type = type, .sq_sig_all = 1})

typedef struct rdma_cm_id Id;
typedef struct rdma_event_channel Channel;

enum { PATIENCE_MS = 20000 };
extern const char *part, *self, *self6, *absent;
/* Requesters use the first, and listeners the second. */
extern Channel *near, *far;
extern char filler[255];
extern _Atomic uint32_t next_qpn;

const char *error_name(void);
struct sockaddr *at(const char *ip, int port);
const char *named(int family, const void *ip);
const char *ip_of(struct sockaddr *a);
int port_of(__be16 port);
void show(const char *what, Id *id);
void show_attributes(const char *what, Id *id, enum ibv_qp_state state);
int is_readable(Channel *channel, int ms);
void describe(const char *what, struct rdma_cm_event *e);
/* Takes the next event, prints it if it has a name, and returns its ID. */
Id *event(const char *what, Channel *channel);
Id *fresh(Channel *channel, enum rdma_port_space space);
Id *listener(enum rdma_port_space space, const char *ip, int port);
Id *routed(Id *id, const char *ip, int port);
Id *dialled(enum rdma_port_space space, const char *ip, int port);
void drop(Id **ids);
#define DROP(...) drop((Id *[]){__VA_ARGS__, NULL})

void lifetimes(void);
void channels(void);
void binding(void);
void resolving(void);
void own_queue_pairs(void);
void refusals(void);
void endpoints(void);
void datagrams(void);
void threads_and_forks(void);
