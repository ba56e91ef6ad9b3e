// The kernel's CM as a peer, with no verbs: it writes to /dev/infiniband/rdma_cm and makes QPNs up.
//
//   cm-peer listen  ADDRESS PORT COUNT [sidr]   accept until COUNT connections have closed
//   cm-peer connect ADDRESS PORT COUNT [sidr]   open and close COUNT connections, 16 at a time
//
// The first connection prints the queue pair attributes that the kernel has worked out.
#include <err.h>
#include <fcntl.h>
#include <netdb.h>
#include <rdma/rdma_user_cm.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ADDR_RESOLVED = 0, ROUTE_RESOLVED = 2, REQUEST = 4, RESPONSE = 5, ESTABLISHED = 9, DISCONNECTED = 10 };
enum { QP_RC = 2, QP_UD = 4, QP_RTR = 2, WINDOW = 16, RESOLVE_MS = 5000 };

static int cm, sidr;
static struct sockaddr_in6 address;

static void command(const char *name, uint32_t code, const void *body, uint16_t size, uint16_t out) {
    struct { struct rdma_ucm_cmd_hdr header; char body[512]; } message = {.header = {code, size, out}};
    memcpy(message.body, body, size);
    if (write(cm, &message, sizeof message.header + size) < 0) err(1, "%s", name);
}

#define CALL(code, type, out, ...) \
    command(#code, RDMA_USER_CM_CMD_##code, &(struct rdma_ucm_##type){__VA_ARGS__}, sizeof(struct rdma_ucm_##type), out)
#define ASK(code, type, answer, ...) CALL(code, type, sizeof answer, .response = (uintptr_t)&answer, __VA_ARGS__)

static uint32_t create_id(void) {
    struct rdma_ucm_create_id_resp made;
    ASK(CREATE_ID, create_id, made, .uid = 1, .ps = sidr ? RDMA_PS_UDP : RDMA_PS_TCP, .qp_type = sidr ? QP_UD : QP_RC);
    return made.id;
}

static struct rdma_ucm_conn_param offer(void) {
    static uint32_t serial;
    return (struct rdma_ucm_conn_param){
        .valid = 1, .qp_num = 0x400000 + (getpid() % 256 << 14) + serial++ % (1 << 14),
        .responder_resources = 1, .initiator_depth = 1, .retry_count = 7, .rnr_retry_count = 7,
    };
}

static void show_first(uint32_t id) {
    static int shown;
    struct ib_uverbs_qp_attr qp;
    struct rdma_ucm_query_route_resp route;
    if (sidr || shown++) return;
    ASK(INIT_QP_ATTR, init_qp_attr, qp, .id = id, .qp_state = QP_RTR);
    ASK(QUERY_ROUTE, query, route, .id = id);
    printf("peer qpn %#x dlid %u path bits %u sl %u pkey %#x mtu code %u rate code %u grh %u\n", qp.dest_qp_num,
           qp.ah_attr.dlid, qp.ah_attr.src_path_bits, qp.ah_attr.sl, ntohs(route.ib_route[0].pkey), qp.path_mtu,
           qp.ah_attr.static_rate, qp.ah_attr.is_global);
}

static int serve(int listening, int count) {
    int begun = 0, ended = 0, failed = 0;
    if (listening) {
        uint32_t id = create_id();
        CALL(BIND_IP, bind_ip, 0, .id = id, .addr = address);
        CALL(LISTEN, listen, 0, .id = id);
        puts("listening");
    }
    while (ended < count) {
        struct rdma_ucm_event_resp event;
        struct rdma_ucm_destroy_id_resp destroyed;
        for (; !listening && begun < count && begun < ended + WINDOW; begun++)
            CALL(RESOLVE_IP, resolve_ip, 0, .id = create_id(), .dst_addr = address, .timeout_ms = RESOLVE_MS);
        ASK(GET_EVENT, get_event, event);
        switch (event.event) {
        case ADDR_RESOLVED:
            CALL(RESOLVE_ROUTE, resolve_route, 0, .id = event.id, .timeout_ms = RESOLVE_MS);
            continue;
        case ROUTE_RESOLVED:
            CALL(CONNECT, connect, 0, .id = event.id, .conn_param = offer());
            continue;
        case REQUEST:
            show_first(event.id);
            CALL(ACCEPT, accept, 0, .id = event.id, .uid = 1, .conn_param = offer());
            if (sidr) break;
            continue;
        case RESPONSE:
            show_first(event.id);
            CALL(ACCEPT, accept, 0, .id = event.id, .uid = 1);  // With no offer, this sends the RTU.
            CALL(DISCONNECT, disconnect, 0, .id = event.id);
            continue;
        case ESTABLISHED:
            if (sidr) break;
            continue;
        case DISCONNECTED:  // Destroying the ID sends the DREP, if one is due.
            break;
        default:
            printf("failed: event %u, status %d\n", event.event, (int)event.status);
            failed++;
        }
        ASK(DESTROY_ID, destroy_id, destroyed, .id = event.id);
        ended++;
    }
    printf("%d passed, %d failed\n", ended - failed, failed);
    return failed != 0;
}

int main(int argc, char **argv) {
    struct addrinfo *found;
    if (argc < 5 || (strcmp(argv[1], "listen") && strcmp(argv[1], "connect")))
        errx(2, "usage: listen|connect ADDRESS PORT COUNT [sidr]");
    if (getaddrinfo(argv[2], argv[3], &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found))
        errx(2, "bad address or port");
    memcpy(&address, found->ai_addr, found->ai_addrlen);
    sidr = argc > 5 && !strcmp(argv[5], "sidr");
    if ((cm = open("/dev/infiniband/rdma_cm", O_RDWR)) < 0) err(1, "rdma_cm");
    setlinebuf(stdout);
    return serve(!strcmp(argv[1], "listen"), atoi(argv[4]));
}
