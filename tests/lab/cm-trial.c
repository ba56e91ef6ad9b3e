/* One end of many connections that meet faults, each in a process of its own and on its own VLAN.
 *   cm-trial listen|connect PORT <CASES
 * Each line of CASES has the fields of `struct trial`, in their order. Each line of the output is
 * "VLAN TIME EVENT STATUS", with the time of the host that runs the guests.
 * The connection under test goes to PORT + 1, and the one before it, if any, to PORT. The listener
 * closes each. It prints "listening" on standard error once all listen. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MUST(call) \
	do { \
		if (call) { \
			printf("%d 0 BROKEN:%d %d\n", trial.vlan, __LINE__, errno); \
			exit(1); \
		} \
	} while (0)

enum step { NEVER, REQUESTED, ACCEPTED, LISTENER_OPEN, ASKED, REPLIED, REQUESTER_OPEN };
enum { STAGGER_MS = 300, HOLD_MS = 500, RESTART_MS = 1000, PAUSE_MS = 5000, MOST = 500 };

static struct trial {
	int vlan, seconds, follows_loss, attempts, refuses;
	int accept_ms, establish_ms, confirm_ms;
	/* Where a program is killed, once. Its successor has the same QPN. */
	int killed_at;
} trial;
static int port, is_successor;
static double host_offset;

static double now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

/* The host stamps the files of the shared folder, which gives both guests one clock. */
static void read_host_clock(void)
{
	struct stat file;
	char name[] = "/out/.clock.XXXXXX";
	MUST(mkstemp(name) < 0 || stat(name, &file));
	host_offset = file.st_mtim.tv_sec + file.st_mtim.tv_nsec / 1e9 - now();
}

static void say(const char *what, int status)
{
	printf("%d %.3f %s %d\n", trial.vlan, now() + host_offset, what, status);
}

static void reach(enum step step)
{
	if (trial.killed_at == (int)step && !is_successor) {
		usleep(200 * 1000);
		say("KILLED", 0);
		raise(SIGKILL);
	}
}

static struct sockaddr *listener_at(int is_tested)
{
	static struct sockaddr_in address = {AF_INET};
	address.sin_addr.s_addr = htonl(10 << 24 | trial.vlan << 8 | 2);
	address.sin_port = htons(port + is_tested);
	return (struct sockaddr *)&address;
}

static struct rdma_conn_param *offer(int number)
{
	static struct rdma_conn_param offer;
	offer.qp_num = 0x400000 | (port & 15) << 16 | trial.vlan << 4 | number;
	return &offer;
}

/* An ID has a context if it is under test. The copy has no ID if the time runs out. */
static struct rdma_cm_event next(struct rdma_event_channel *channel, int ms)
{
	struct rdma_cm_event *event, copy = {0};
	if (!poll(&(struct pollfd){channel->fd, POLLIN}, 1, ms))
		return copy;
	MUST(rdma_get_cm_event(channel, &event));
	copy = *event;
	rdma_ack_cm_event(event);
	if (copy.id->context && copy.event >= RDMA_CM_EVENT_CONNECT_REQUEST)
		say(rdma_event_str(copy.event) + sizeof "RDMA_CM_EVENT", copy.status);
	return copy;
}

static void serve(int ready)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;
	for (int is_tested = 0; is_tested < 2; is_tested++)
		MUST(!channel || rdma_create_id(channel, &id, is_tested ? &trial : NULL, RDMA_PS_TCP) ||
		     rdma_bind_addr(id, listener_at(is_tested)) || rdma_listen(id, 8));
	MUST(!is_successor && write(ready, "", 1) != 1);
	for (int accepted = 0;;) {
		struct rdma_cm_event event = next(channel, -1);
		id = event.id;
		if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST && !id->context) {
			MUST(rdma_accept(id, offer(15)));
		} else if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			reach(REQUESTED);
			usleep(trial.accept_ms * 1000);
			if (trial.refuses ? (rdma_reject(id, NULL, 0), 1) : rdma_accept(id, offer(accepted++)))
				rdma_destroy_id(id);
			reach(ACCEPTED);
		} else if (event.event == RDMA_CM_EVENT_ESTABLISHED) {
			if (id->context)
				reach(LISTENER_OPEN);
			usleep(HOLD_MS * 1000);
			rdma_disconnect(id);
		} else {
			rdma_destroy_id(id);
		}
	}
}

/* Takes the events of any ID until `id` has ended. If it stays open, that takes `patience_ms`. */
static void follow(struct rdma_event_channel *channel, struct rdma_cm_id *id, int patience_ms)
{
	for (int ms = -1;;) {
		struct rdma_cm_event event = next(channel, ms);
		if (!event.id)
			return;
		int is_tested = !!event.id->context;
		if (event.event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
			if (is_tested)
				reach(REPLIED), usleep(trial.establish_ms * 1000);
			if (!rdma_establish(event.id) && is_tested)
				say("ESTABLISHED", 0), reach(REQUESTER_OPEN);
			ms = patience_ms;
			continue;
		}
		if (event.event == RDMA_CM_EVENT_DISCONNECTED) {
			usleep(is_tested * trial.confirm_ms * 1000);
			rdma_disconnect(event.id);
		}
		rdma_destroy_id(event.id);
		if (event.id == id)
			return;
	}
}

static void ask(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;
	int is_tested = is_successor || !trial.follows_loss;
	for (int attempt = 0; attempt < trial.attempts; attempt += is_tested, is_tested = 1) {
		/* A channel of its own, so that no event of an earlier attempt comes between. */
		struct rdma_event_channel *quiet = rdma_create_event_channel();
		MUST(!channel || !quiet || rdma_create_id(quiet, &id, is_tested ? &trial : NULL, RDMA_PS_TCP));
		MUST(rdma_resolve_addr(id, NULL, listener_at(is_tested), 10000) || next(quiet, -1).status);
		MUST(rdma_resolve_route(id, 10000) || next(quiet, -1).status || rdma_migrate_id(id, channel));
		rdma_destroy_event_channel(quiet);
		if (is_tested)
			say("CONNECT", 0);
		int is_stale = is_successor && attempt < 2;
		MUST(rdma_connect(id, offer(!is_tested ? 15 : is_stale ? 0 : attempt)));
		if (is_tested)
			reach(ASKED);
		int is_last = !is_tested || attempt + 1 == trial.attempts;
		follow(channel, id, is_last ? -1 : HOLD_MS + RESTART_MS);
		usleep(is_last ? 0 : PAUSE_MS * 1000);
	}
	/* An earlier attempt may still be open. */
	follow(channel, NULL, -1);
}

/* Runs the program, and after a kill its successor. */
static void supervise(int is_listener, int ready)
{
	for (;; is_successor = 1) {
		int status;
		if (!fork())
			is_listener ? serve(ready) : ask(), exit(0);
		wait(&status);
		if (!WIFSIGNALED(status))
			exit(1);
		usleep(RESTART_MS * 1000);
	}
}

int main(int argc, char **argv)
{
	static struct trial all[MOST];
	int count = 0, ready[2];
	MUST(argc != 3 || pipe(ready) || setpgid(0, 0));
	int is_listener = argv[1][0] == 'l';
	port = atoi(argv[2]);
	for (struct trial *t = all; count < MOST; t++, count++)
		if (scanf("%d %d %d %d %d %d %d %d %d", &t->vlan, &t->seconds, &t->follows_loss, &t->attempts,
			  &t->refuses, &t->accept_ms, &t->establish_ms, &t->confirm_ms, &t->killed_at) != 9)
			break;
	setlinebuf(stdout);
	read_host_clock();
	/* The children inherit the providers, which are slow to load under emulation. */
	ibv_free_device_list(ibv_get_device_list(NULL));

	double end = 0;
	for (int i = 0; i < count; i++) {
		trial = all[i];
		if (!fork())
			supervise(is_listener, ready[1]);
		if (is_listener)
			MUST(read(ready[0], &(char){0}, 1) != 1);
		else
			usleep(STAGGER_MS * 1000);
		end = now() + trial.seconds > end ? now() + trial.seconds : end;
	}
	if (is_listener)
		fputs("listening\n", stderr), pause();
	while (now() < end)
		usleep(100 * 1000);
	/* The caller ends the process group, once both guests have their results. */
	fputs("finished\n", stderr), pause();
}
